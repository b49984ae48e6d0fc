"""The names of Darknet's activations, and which layers can run them."""

EVERYWHERE = (
    *("linear", "relu", "leaky", "relie", "ramp", "logistic", "loggy", "tanh", "elu", "selu"),
    *("hardtan", "lhtan", "plse", "stair"),
)
FORKS_EVERYWHERE = ("relu6", "gelu")
FORKS_SHORTCUT = ("swish", "mish")
FORKS_CONVOLUTION = (
    *FORKS_SHORTCUT,
    "hard_mish",
    "normalize_channels",
    "normalize_channels_softmax",
    "normalize_channels_softmax_maxval",
)
ALL = (*EVERYWHERE, *FORKS_EVERYWHERE, *FORKS_CONVOLUTION)

ALIASES = {"revleaky": "leaky", "silu": "swish"}
