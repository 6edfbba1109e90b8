"""Wide convolutions with batch normalisation and pooling, as in the thesis's Table A.1."""

from typing import Any

from sibcl_tf.networks.spec import Architecture, NetworkSpec


def _build(x: Any, spec: NetworkSpec) -> Any:
    from keras import layers

    from sibcl_tf.networks import blocks
    from sibcl_tf.networks.fourier_convolution import FourierConv2D
    from sibcl_tf.networks.layers import Pad, make_batch_normalization

    network, dim = spec.thesis_network, spec.grid.dim
    size, dtype_policy = spec.kernel_size, spec.dtype_policy
    for channels, pooling in zip(network.channels, network.pooling, strict=True):
        square = dim == 2 and x.shape[1] == x.shape[2]
        # The Fourier transforms are amortised only over many channels, and need float32.
        if square and x.shape[-1] >= 32 and dtype_policy == "float32":
            x = FourierConv2D(channels, size)(x)
        else:
            # Not padding="same": with it, oneDNN's gradient of a 3D kernel is 100 times slower.
            padded = Pad([size // 2] * dim, [False] * dim, dtype=dtype_policy)(x)
            x = blocks.CONVOLUTIONS[dim](channels, size, dtype=dtype_policy)(padded)
        x = blocks.MAX_POOLS[dim](pooling, padding="same", dtype=dtype_policy)(
            make_batch_normalization(dtype=dtype_policy)(x)
        )
        x = layers.ReLU()(x)  # commutes with max pooling, and is cheaper after it
    x = blocks.apply_dense_layers(blocks.average_over_grid(x), network.encoder_units[:-1], "relu")
    return layers.Dense(network.encoder_units[-1])(x)


PAPER = Architecture(
    build=_build,
    # On a CPU, the 2D network gains as much from its Fourier convolutions, which need float32.
    prefers_bfloat16=lambda spec, on_gpu: on_gpu or spec.grid.dim != 2,
    is_slow=True,
    projector_width=1024,
    head_sizes=lambda spec: (spec.thesis_network.heads, spec.thesis_network.head_units),
)
