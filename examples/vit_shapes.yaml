# pretrain_vit --config examples/vit_shapes.yaml
# Keys are the flags' names. Flags override this file, and it overrides the preset.
preset: vit-tiny
shapes-data: true
train-iters: 300
pooling: mean
