"""Exports real models to ONNX as their users would, for `real_models.py`.

    python benchmarks/export_real_models.py FOLDER [NAME ...]

Needs torch, torchvision, timm, transformers, onnx and onnxscript. Architectures get random
weights and alternate between PyTorch's two exporters; the Hugging Face models are pretrained.
"""

import sys
from pathlib import Path

import torch
import torchvision

TIMM = {  # name: image size
    "swin_tiny_patch4_window7_224": 224, "mobilevit_xxs": 128, "levit_128s": 224,
    "efficientformerv2_s0": 224, "ghostnet_050": 96, "regnety_002": 96, "resnest14d": 96,
    "res2net50_48w_2s": 96, "dla34": 96, "hrnet_w18_small": 96, "poolformer_s12": 96,
    "mixer_s32_224": 224, "xcit_nano_12_p16_224": 96, "pvt_v2_b0": 96, "edgenext_xx_small": 96,
    "nf_regnet_b0": 96, "tf_efficientnetv2_b0": 96, "repvit_m0_9": 96, "fastvit_t8": 96,
    "coat_lite_tiny": 224, "maxvit_rmlp_pico_rw_256": 256, "eva02_tiny_patch14_224": 224,
    "mixnet_s": 96, "convnextv2_atto": 96, "efficientvit_b0": 96, "tiny_vit_5m_224": 224,
}  # fmt: skip
TORCHVISION = {
    "shufflenet_v2_x0_5": 96, "squeezenet1_1": 96, "densenet121": 96, "googlenet": 96,
    "mnasnet0_5": 96, "lraspp_mobilenet_v3_large": 96, "deeplabv3_mobilenet_v3_large": 96,
    "ssdlite320_mobilenet_v3_large": 320,
}  # fmt: skip


class Call(torch.nn.Module):
    """`function(model, *inputs)` as a module."""

    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs):
        return self.function(self.model, *inputs)


def architecture(name):
    if name in TIMM:
        import timm

        model, size = timm.create_model(name), TIMM[name]
    else:
        has_backbone = name.startswith(("lraspp", "deeplab", "ssd"))
        settings = {"weights_backbone": None} if has_backbone else {}
        model, size = torchvision.models.get_model(name, **settings), TORCHVISION[name]
    # Untrained batch norms let values vanish or explode; one batch sets their statistics.
    for layer in model.eval().modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 0.5
    model(torch.randn(2, 3, size, size))
    return model, {"image": torch.randn(1, 3, size, size)}, {}


def detr():
    from transformers import DetrForObjectDetection

    model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    inputs = {"pixel_values": torch.randn(1, 3, 160, 192)}
    dynamic = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
    return Call(model, lambda m, x: m(x, return_dict=False)[:2]), inputs, dynamic


def wav2vec2():
    from transformers import Wav2Vec2ForCTC

    model = Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    inputs = {"input_values": torch.randn(2, 4000)}
    return Call(model, lambda m, x: m(x).logits), inputs, {"input_values": {0: "batch", 1: "time"}}


def _with_cache(model, step, inputs, dynamic, layers, heads, depth):
    """Adds keys and values of the past as inputs, and of the present as outputs."""
    from transformers import DynamicCache

    def call(model, *tensors):
        cache, past = DynamicCache(), tensors[len(inputs) :]
        for layer in range(layers):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = step(model, cache, *tensors[: len(inputs)])
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    names = [f"past.{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]
    past = {name: torch.randn(2, heads, 5, depth) for name in names}
    return Call(model, call), inputs | past, dynamic | dict.fromkeys(past, {0: "batch", 2: "past"})


def whisper_decoder():
    from transformers import DynamicCache, EncoderDecoderCache, WhisperForConditionalGeneration

    def step(model, cache, tokens, audio):
        both = EncoderDecoderCache(cache, DynamicCache())
        return model(decoder_input_ids=tokens, encoder_outputs=(audio,), past_key_values=both)[0]

    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    inputs = {"input_ids": torch.randint(1000, (2, 1)), "audio": torch.randn(2, 1500, 384)}
    return _with_cache(model, step, inputs, dict.fromkeys(inputs, {0: "batch"}), 4, 6, 64)


def smollm2():
    from transformers import AutoModelForCausalLM

    def step(model, cache, tokens, mask):
        return model(tokens, attention_mask=mask, past_key_values=cache).logits

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    inputs = {"input_ids": torch.randint(1000, (2, 3)), "attention_mask": torch.ones(2, 8).long()}
    dynamic = {"input_ids": {0: "batch", 1: "new"}, "attention_mask": {0: "batch", 1: "total"}}
    return _with_cache(model, step, inputs, dynamic, 30, 3, 64)


class Detector(torch.nn.Module):
    """One stage in YOLO's style: pyramid pooling, two scales, boxes as distributions, NMS."""

    def __init__(self):
        super().__init__()
        nn = torch.nn

        def block(inputs, outputs, stride):
            return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.SiLU())

        self.stem = nn.Sequential(block(3, 16, 2), block(16, 32, 2), block(32, 32, 2))
        self.down, self.mix, self.pool = block(32, 32, 2), block(96, 32, 1), nn.MaxPool2d(5, 1, 2)
        self.heads = nn.ModuleList(nn.Conv2d(width, 4 * 8 + 5, 1) for width in (64, 32))
        for weights in self.parameters():
            if weights.ndim > 1:
                nn.init.kaiming_normal_(weights)

    def forward(self, image):
        fine = self.stem(image)
        coarse = self.down(fine)
        coarse = self.mix(torch.cat([coarse, self.pool(coarse), self.pool(self.pool(coarse))], 1))
        fine = torch.cat([fine, torch.nn.functional.interpolate(coarse, scale_factor=2.0)], 1)
        boxes, scores = [], []
        for head, features, stride in zip(self.heads, (fine, coarse), (8, 16), strict=True):
            sides, classes = head(features).flatten(2)[0].split([32, 5])
            reach = (sides.view(4, 8, -1).softmax(1) * torch.arange(8.0)[:, None]).sum(1)
            rows, columns = (torch.arange(size) + 0.5 for size in features.shape[2:])
            centers = torch.stack(torch.meshgrid(rows, columns, indexing="ij")[::-1]).flatten(1)
            boxes.append(torch.cat([centers - reach[:2], centers + reach[2:]]).T * stride)
            scores.append(classes.sigmoid().T)
        boxes, (scores, labels) = torch.cat(boxes), torch.cat(scores).max(1)
        likely = scores > 0.25
        boxes, scores, labels = boxes[likely], scores[likely], labels[likely]
        kept = torchvision.ops.nms(boxes + labels[:, None] * 4096, scores, 0.45)[:100]
        return boxes[kept], scores[kept], labels[kept]


def yolo():
    return Detector(), {"image": torch.randn(1, 3, 128, 160)}, {"image": {2: "height", 3: "width"}}


MODELS = {make.__name__: make for make in (yolo, whisper_decoder, smollm2, wav2vec2, detr)}
ARCHITECTURES = [*TIMM, *TORCHVISION]


def export(name, folder):
    torch.manual_seed(0)
    model, inputs, dynamic = MODELS[name]() if name in MODELS else architecture(name)
    # Only the TorchScript exporter takes torchvision's detectors.
    alternating = name in MODELS or name.startswith("ssd") or ARCHITECTURES.index(name) % 2 == 0
    for dynamo in (False, True) if name in MODELS else (not alternating,):
        if dynamo:
            shapes = tuple(dynamic.get(key) for key in inputs)
            wrapped = (shapes,) if isinstance(model, Call) else shapes
            settings = {"dynamic_shapes": wrapped if dynamic else None, "verbose": False}
        else:
            settings = {"dynamic_axes": dynamic, "opset_version": 17}
        path = folder / f"{name}{'.dynamo' * dynamo}.onnx"
        try:
            arguments = model.eval(), tuple(inputs.values()), path
            torch.onnx.export(*arguments, input_names=list(inputs), dynamo=dynamo, **settings)
        except Exception as error:  # an exporter's own limit
            print(f"{path.name}: not exported: {str(error)[:300]}", file=sys.stderr)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        for name in sys.argv[2:] or [*MODELS, *ARCHITECTURES]:
            export(name, folder)
