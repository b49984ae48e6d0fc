"""Sizes past which input is refused before anything is allocated. All are far above real use."""

CFG_BYTES = 8 * 2**20
TEXT_BYTES = 256 * 2**20  # names, trees, labels and lists of pictures
LAYERS = 20_000
SIDE = 16_384  # of the network's input, in pixels
KERNEL = 1024  # any size, stride, padding or dilation
CHANNELS = 2**20
TENSOR_VALUES = 2**29  # one layer's output for one picture: 2 GiB
PARAMETERS = 2**33  # 32 GiB of weights
BATCH = 1024
DETECTIONS = 3840  # TensorRT's largest TopK
PROJECT_FOLDERS = 100_000  # that are searched for a model's files
PICTURE_PIXELS = 150_000_000
