"""The sizes of published models and data sets."""

from typing import NamedTuple


class Transformer(NamedTuple):
    name: str
    width: int
    inner: int
    heads: int
    key_heads: int
    head_size: int
    is_modern: bool  # RMSNorm, a gated MLP and no biases, in place of LayerNorm and GELU
    encodes: tuple[int, ...] = ()  # an encoder's lengths


TRANSFORMERS = [
    Transformer("Llama 3 8B", 4096, 14336, 32, 8, 128, True),
    Transformer("Llama 3 70B", 8192, 28672, 64, 8, 128, True),
    Transformer("Llama 3.2 1B", 2048, 8192, 32, 8, 64, True),
    Transformer("Qwen2.5 0.5B", 896, 4864, 14, 2, 64, True),
    Transformer("Qwen2.5 7B", 3584, 18944, 28, 4, 128, True),
    Transformer("Gemma 2 9B", 3584, 14336, 16, 8, 256, True),
    Transformer("Phi-3 mini", 3072, 8192, 32, 32, 96, True),
    Transformer("Mistral Nemo", 5120, 14336, 32, 8, 128, True),
    Transformer("GPT-2", 768, 3072, 12, 12, 64, False),
    Transformer("Pythia 2.8B", 2560, 10240, 32, 32, 80, False),
    Transformer("Falcon 7B", 4544, 18176, 71, 1, 64, False),
    Transformer("BERT large", 1024, 4096, 16, 16, 64, False, (128, 384, 512)),
    Transformer("MiniLM", 384, 1536, 12, 12, 32, False, (64, 128, 256)),
    Transformer("ViT-H/14", 1280, 5120, 16, 16, 80, False, (257,)),
    Transformer("SigLIP so400m", 1152, 4304, 16, 16, 72, False, (729,)),
    Transformer("Whisper large", 1280, 5120, 20, 20, 64, False, (1500,)),
]
DECODERS = [model for model in TRANSFORMERS if not model.encodes]


class Experts(NamedTuple):
    name: str
    width: int
    inner: int
    experts: int
    top_k: int


EXPERT_LAYERS = [
    Experts("Mixtral 8x7B", 4096, 14336, 8, 2),
    Experts("Qwen3 30B-A3B", 2048, 768, 128, 8),
    Experts("DeepSeek-V2 Lite", 2048, 1408, 64, 6),
    Experts("OLMoE", 2048, 1024, 64, 8),
]

# The channels of the causal convolution, whose width is 4.
MIXERS = {"Mamba 130M": 1536, "Mamba 2.8B": 5120, "Falcon-Mamba 7B": 8192, "Mamba-2 2.7B": 5376, "Qwen3-Next": 8192}


class Convolution(NamedTuple):
    name: str
    side: int
    channels: int
    filters: int
    kernel: int
    stride: int = 1
    groups: int = 1


CONVOLUTIONS = [
    Convolution("ResNet-50", 224, 3, 64, 7, 2),
    Convolution("ResNet-50", 56, 64, 64, 3),
    Convolution("ResNet-50", 56, 256, 128, 1),
    Convolution("ResNet-50", 28, 256, 256, 3, 2),
    Convolution("ResNet-50", 7, 512, 512, 3),
    Convolution("ConvNeXt-T", 56, 96, 96, 7, 1, 96),
    Convolution("ConvNeXt-B", 14, 512, 512, 7, 1, 512),
    Convolution("MobileNetV2", 28, 192, 192, 3, 1, 192),
    Convolution("Stable Diffusion", 32, 640, 640, 3),
]

# Some of the tables, whose rows have 128 values: their rows, and the indices in a bag.
DLRM_TABLES = [(39060, 2), (7424, 2), (20265, 6), (3067956, 3), (405282, 8), (590152, 10), (12973, 3)]

# Vertices and edges.
GRAPHS = {
    "PubMed": (19717, 88648),
    "Flickr": (89250, 899756),
    "ogbn-arxiv": (169343, 1166243),
    "Yelp": (716847, 13954819),
}
