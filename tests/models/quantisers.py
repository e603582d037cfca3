"""Has each format's own library quantise a model.

Each function saves the model in `folder`, and returns its dequantised weights by name.
"""

import json
from types import SimpleNamespace

import torch
import transformers
from safetensors.torch import load_file, save_file

LEFT_ALONE = "model.layers.0.mlp.down_proj"


def save(model, folder, tensors, scheme):
    folder.mkdir(exist_ok=True)
    save_file({k: v.contiguous().clone() for k, v in tensors.items()}, folder / "model.safetensors")
    config = model.config.to_dict() | {"quantization_config": scheme}
    (folder / "config.json").write_text(json.dumps(config))


def block_fp8(model, folder):
    from transformers.integrations.finegrained_fp8 import Fp8Quantize

    scheme = transformers.FineGrainedFP8Config(modules_to_not_convert=["lm_head", LEFT_ALONE])
    quantiser = Fp8Quantize(SimpleNamespace(quantization_config=scheme))
    tensors, plain = model.state_dict(), {}
    for name in [name for name in tensors if "_proj" in name and LEFT_ALONE not in name]:
        tensors |= quantiser.convert({name: tensors[name]})
        scales = tensors[name + "_scale_inv"].repeat_interleave(128, -1).repeat_interleave(128, -2)
        plain[name] = tensors[name].float() * scales
    save(model, folder, tensors, scheme.to_dict())
    return plain


def calibrate(module):
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    args, weight = module.quantization_scheme.weights, module.weight.float()
    rows, columns = (*module.weight_scale.shape, 1)[:2]
    blocks = weight.view(rows, len(weight) // rows, columns, -1)
    if hasattr(module, "weight_global_scale"):
        module.weight_global_scale.copy_(generate_gparam(weight.min(), weight.max()))
    whole = getattr(module, "weight_global_scale", None)
    scales, zeros = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), args, whole)
    module.weight_scale.copy_(scales.view_as(module.weight_scale))
    if not args.symmetric:
        module.weight_zero_point.copy_(zeros.view_as(module.weight_scale))


def compressed_tensors(preset, group=None):
    def write(model, folder):
        from compressed_tensors import ModelCompressor
        from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config

        ignored = ["lm_head", f"re:{LEFT_ALONE}"]
        config = QuantizationConfig(config_groups={preset: ["Linear"]}, ignore=ignored)
        for scheme in config.config_groups.values() if group else []:
            scheme.weights.group_size = group
        apply_quantization_config(model, config)
        for module in model.modules():
            if hasattr(module, "weight_scale"):
                calibrate(module)
        compressor = ModelCompressor.from_pretrained_model(model)
        compressor.compress_model(model)
        save(model, folder, model.state_dict(), None)
        compressor.update_config(folder)
        compressor.decompress_model(model)
        return {k: v for k, v in model.state_dict().items() if k.endswith("_proj.weight")}

    return write


def modelopt_nvfp4(model, folder):
    # ModelOpt 0.49 uses this decorator, which the latest PyTorch has dropped.
    vars(torch.jit).setdefault("script", lambda function: function)
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    mtq.quantize(model, mtq.NVFP4_DEFAULT_CFG, lambda m: m(torch.arange(64, device=m.device)[None]))
    export_hf_checkpoint(model, torch.bfloat16, export_dir=folder)
    tensors, plain = load_file(folder / "model.safetensors"), {}
    for name in [name for name in tensors if name + "_scale_2" in tensors]:
        rows, pairs = tensors[name].shape
        codes = NVFP4QTensor(torch.Size([rows, 2 * pairs]), torch.float32, tensors[name])
        scales = {"scale": tensors[name + "_scale"], "double_scale": tensors[name + "_scale_2"]}
        plain[name] = codes.dequantize(torch.float32, block_sizes={-1: 16}, **scales)
    return plain


def mxfp4_blocks(model, folder):
    """No library writes this layout for these architectures. transformers decodes it."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    tensors, plain = model.state_dict(), {}
    for name in [name for name in tensors if "_proj" in name]:
        rows, columns = tensors.pop(name).shape
        blocks = torch.randint(256, (rows, columns // 32, 16), dtype=torch.uint8)
        scales = torch.randint(120, 122, (rows, columns // 32), dtype=torch.uint8)
        tensors |= {name + "_blocks": blocks, name + "_scales": scales}
        plain[name] = convert_moe_packed_tensors(blocks[None], scales[None])[0].T
    save(model, folder, tensors, {"quant_method": "mxfp4"})
    return plain


def in_integers(scheme, quantise):
    """`quantise` gives a linear's packed module, and its weight as the library reads that."""

    def write(model, folder):
        tensors, plain = model.half().state_dict(), {}
        for name, linear in model.named_modules():
            if name.endswith("_proj") and name != LEFT_ALONE:
                packed, plain[f"{name}.weight"] = quantise(linear)
                del tensors[f"{name}.weight"]
                tensors |= packed.state_dict(prefix=f"{name}.")
        save(model, folder, tensors, scheme)
        return plain

    return write


def awq(group):
    def quantise(linear):
        from awq.modules.linear.gemm import WQLinear_GEMM
        from awq.quantize.quantizer import AwqQuantizer
        from awq.utils.packing_utils import dequantize_gemm

        settings = SimpleNamespace(w_bit=4, group_size=group, zero_point=True)
        weight, scales, zeros = AwqQuantizer.pseudo_quantize_tensor(settings, linear.weight)
        linear.weight.copy_(weight)
        own = WQLinear_GEMM.from_linear(linear, 4, group, False, scales.T, zeros.T)
        return own, dequantize_gemm(own.qweight, own.qzeros, own.scales, 4, group).T

    scheme = {"quant_method": "awq", "bits": 4, "group_size": group, "version": "gemm"}
    return in_integers(scheme | {"zero_point": True}, quantise)


def gptq(**settings):
    def quantise(linear):
        from gptqmodel import QuantizeConfig
        from gptqmodel.nn_modules.qlinear.torch import TorchLinear
        from gptqmodel.quantization.gptq import GPTQ
        from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

        config = QuantizeConfig(bits=4, act_group_aware=False, **settings)
        rows, columns = linear.weight.shape
        solver = GPTQ(linear, config)
        solver.quantizer.configure(perchannel=True)
        solver.add_batch(torch.randn(1, 2 * columns, columns) * (1 + torch.rand(columns)), None)
        weight, scales, zeros, groups, *_ = solver.quantize()
        assert bool((groups.diff() < 0).any()) == config.desc_act
        linear.weight.copy_(weight)
        own = TorchLinear(4, config.group_size, config.sym, config.desc_act, columns, rows)
        own.pack_original(linear, scales, zeros, groups)
        own.post_init()
        weight = own.dequantize_weight().T
        if config.format == "gptq":
            convert_gptq_v2_to_v1_format_module(own, config)
        return own, weight

    return in_integers({"quant_method": "gptq", "bits": 4} | settings, quantise)


PRESETS = ["FP8", "FP8_DYNAMIC", "FP8_BLOCK", "NVFP4", "MXFP4", "MXFP8", "W4A16", "W4A16_ASYM"]
QUANTISERS = {f"compressed-tensors {preset}": compressed_tensors(preset) for preset in PRESETS}
QUANTISERS |= {"block FP8": block_fp8, "ModelOpt NVFP4": modelopt_nvfp4, "MXFP4": mxfp4_blocks}
QUANTISERS |= {
    "compressed-tensors W4A16 in 32s": compressed_tensors("W4A16", 32),
    "AWQ": awq(128),
    "GPTQ": gptq(group_size=128, sym=True, desc_act=False),
    "GPTQ, reordered": gptq(group_size=32, sym=False, desc_act=True),
    "GPTQ 2, by row": gptq(group_size=-1, sym=False, desc_act=False, format="gptq_v2"),
}
