"""transformers' Mixtral and Qwen3-MoE, behind the interface of the benchmark's own GPT."""

import transformers
from torch import Tensor, nn

from documents import Documents
from model import IGNORED_TARGET
from options import Options


class TransformersGpt(nn.Module):
    """Qwen3-MoE under --qk-layernorm, and else Mixtral. `experts` names their implementation."""

    def __init__(self, options: Options, experts: str) -> None:
        super().__init__()
        layers, top_k = options.num_layers, options.moe_router_topk
        config = transformers.AutoConfig.for_model(
            "qwen3_moe" if options.qk_layernorm else "mixtral",
            vocab_size=options.vocab_size,
            hidden_size=options.hidden_size,
            intermediate_size=options.expert_width,
            moe_intermediate_size=options.expert_width,
            num_hidden_layers=layers,
            num_attention_heads=options.num_attention_heads,
            num_key_value_heads=options.key_width // options.head_dim,
            num_local_experts=options.num_experts,
            num_experts_per_tok=top_k,
            norm_topk_prob=not options.moe_router_pre_softmax,
            output_router_logits=True,
            router_aux_loss_coef=options.moe_aux_loss_coeff * layers / top_k,
            tie_word_embeddings=not options.untie_embeddings_and_output_weights,
            use_cache=False,
        )
        self.model = transformers.AutoModelForCausalLM.from_config(  # type: ignore[no-untyped-call]
            config, experts_implementation=experts
        )
        self.model.to(options.device).train()

    def forward(self, ids: Tensor, targets: Tensor, _: Documents) -> Tensor:
        """The summed loss."""
        mean = self.model(ids, labels=targets, shift_labels=targets).loss
        return mean * (targets != IGNORED_TARGET).sum()
