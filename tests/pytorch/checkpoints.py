"""Tiny quantized checkpoints, which their makers' own libraries pack."""

import json

from tests.pytorch.models import nn, torch
from tests.pytorch.test_transformers import built, transformers


def llama(dtype):
    model = built(
        hidden_size=128, intermediate_size=256, num_hidden_layers=1, attention_bias=True, initializer_range=0.1
    )
    for name, bias in model.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(bias)
    return model.to(dtype)


def qwen_with_linear_experts(dtype):
    """As llm-compressor takes it apart, and as checkpoints hold it."""
    model = built("qwen3_moe", num_hidden_layers=1, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=64)
    sizes = {"gate_proj": (32, 64), "up_proj": (32, 64), "down_proj": (64, 32)}
    experts = (nn.ModuleDict({name: nn.Linear(*size, False) for name, size in sizes.items()}) for _ in range(4))
    model.model.layers[0].mlp.experts = nn.ModuleList(experts)
    return model.to(dtype)


def load(folder, dtype, **settings):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, **settings)


def compressed_tensors(folder, dtype, weights, activations=None, model=None):
    """As llm-compressor would save it, with each scale from the least and the greatest of its weights."""
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
    from compressed_tensors.quantization.utils import calculate_qparams

    model = model or llama(dtype)
    scheme = {"targets": ["Linear"], "weights": weights, "input_activations": activations}
    config = QuantizationConfig(config_groups={"all": scheme}, ignore=["lm_head", "re:.*mlp.gate$"])
    apply_quantization_config(model, config, show_progress=False)
    for layer in model.modules():
        if hasattr(layer, "weight_scale"):
            rows, columns = torch.atleast_2d(layer.weight_scale).shape
            parts = layer.weight.detach().unflatten(1, (columns, -1)).tensor_split(_starts(layer, rows))
            ends = [torch.stack([end(part, (0, 2)) for part in parts]) for end in (torch.amin, torch.amax)]
            scale, zero = calculate_qparams(*ends, layer.quantization_scheme.weights)
            layer.weight_scale.data.copy_(scale.view_as(layer.weight_scale))
            layer.weight_zero_point.data.copy_(zero.view_as(layer.weight_scale))
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return folder


def _starts(layer, rows):
    block = layer.quantization_scheme.weights.block_structure
    height = block[0] if block else len(layer.weight) // rows
    return list(range(height, len(layer.weight), height))


def gptq_or_awq(folder, method, bits=4, group_size=64, sym=False, desc_act=False):
    """Also gives the weights that each layer's numbers stand for."""
    from gptqmodel import QuantizeConfig
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.nn_modules.qlinear.torch_awq import AwqTorchLinear
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module
    from safetensors.torch import save_file

    model, meant = llama(torch.float16), {}
    settings = {"bits": bits, "group_size": group_size, "sym": sym, "desc_act": desc_act}
    for name, layer in list(model.model.named_modules(prefix="model")):
        if isinstance(layer, nn.Linear):
            outputs, inputs = layer.weight.shape
            order = torch.randperm(inputs) if desc_act else torch.arange(inputs)
            groups = order // (group_size if group_size > 0 else inputs)
            scales = ((1 + torch.rand(outputs, groups.max() + 1)) / 2 ** (bits + 2)).half()
            zeros = torch.full(scales.shape, 2 ** (bits - 1)) if sym else torch.randint(2**bits, scales.shape)
            steps = torch.randint(2**bits, (outputs, inputs)) - zeros[:, groups]
            layer.weight.data = steps * scales[:, groups].float()
            meant[name] = layer.weight.detach()
            sizes = {"in_features": inputs, "out_features": outputs, "bias": layer.bias is not None}
            if method == "gptq":
                packed = TorchLinear(**settings, **sizes, pack_dtype=torch.int32)
                packed.pack_original(layer, scales, zeros, groups.int())
                convert_gptq_v2_to_v1_format_module(packed, QuantizeConfig(bits=bits))
            else:
                packed = AwqTorchLinear(**settings, **sizes, pack_dtype=torch.int32)
                packed.pack(layer, scales, zeros)
            model.set_submodule(name, packed)
    folder.mkdir(exist_ok=True)
    save_file({name: it.contiguous() for name, it in model.state_dict().items()}, folder / "model.safetensors")
    described = settings if method == "gptq" else {"bits": bits, "group_size": group_size, "version": "gemm"}
    config = model.config.to_dict() | {"quantization_config": {"quant_method": method, **described}}
    (folder / "config.json").write_text(json.dumps(config))
    return meant
