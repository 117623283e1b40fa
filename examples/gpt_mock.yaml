# pretrain_gpt --config examples/gpt_mock.yaml
# A small Llama-style model on random tokens. Give --data-path to train it on a text.
num-layers: 4
hidden-size: 256
num-attention-heads: 8
num-query-groups: 4
normalization: RMSNorm
swiglu: true
disable-bias-linear: true
position-embedding-type: rope
seq-length: 256
mock-data: true

global-batch-size: 32
train-iters: 1_000
lr: 1e-3
lr-decay-style: cosine
lr-warmup-fraction: 0.05
log-interval: 10
