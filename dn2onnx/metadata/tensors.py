"""The names of tensors inside an export that other programs can rely on, beside the layers'."""

NETWORK_INPUT = "input/tensor"
CANDIDATE_BOXES, CANDIDATE_SCORES = "candidates/boxes", "candidates/scores"
LETTERBOX_ZOOM = "nms/zoom"  # the input's size over that of the image inside its border

# What follows a layer's name where its output is held in another form.
RESCALED = "/rescaled"  # each channel in a unit of its own
ROWS = "/rows"  # as [height * width, channels]
