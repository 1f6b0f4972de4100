"""Convolutions, pools and resizing: known values, the builtins chosen, and random settings."""

from random import Random

import flatlite
import numpy as np
import pytest
from onnx_rows import case, check, model_of
from support import assert_close, convert, matches_onnxruntime, op_names, random, run

SPATIAL = {1: "H", 2: "H,W", 3: "D,H,W"}


def attributes(**values):
    return ", ".join(f"{name}={value!r}".replace("'", '"') for name, value in values.items())


def random_window(rng, dilated):
    """Settings whose span fits every size that `check` tries."""
    rank = rng.choice([1, 2, 2, 2, 3])
    kernel = [rng.randint(1, 3) for _ in range(rank)]
    settings = {"kernel_shape": kernel, "strides": [rng.randint(1, 3) for _ in kernel]}
    if rng.random() < 0.3:
        return rank, settings | {"auto_pad": rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    if dilated and rng.random() < 0.4:
        settings["dilations"] = [rng.randint(1, 2) for _ in kernel]
    return rank, settings | {"pads": [rng.randrange(size) for size in kernel * 2]}


def random_convolution(seed):
    rng = Random(seed)
    rank, settings = random_window(rng, dilated=True)
    op, group = rng.choice(["Conv", "ConvTranspose"]), rng.choice([1, 1, 2, 4])
    outputs, kernel = group * rng.randint(1, 3), settings["kernel_shape"]
    weights = random(*((outputs, 4 // group) if op == "Conv" else (4, outputs // group)), *kernel)
    if op == "ConvTranspose":
        settings["output_padding"] = [rng.randrange(step) for step in settings["strides"]]
    bias = rng.choice(["", ", c"])
    node = f"y = {op}<{attributes(group=group, **settings)}>(x, w{bias})"
    return case(f"float[N,4,{SPATIAL[rank]}] x", node, w=weights, c=random(outputs))


def random_pool(seed):
    rng = Random(seed)
    op = rng.choice(["MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool"])
    rank, settings = random_window(rng, dilated=True)
    settings["ceil_mode"], outputs, dtype = rng.randrange(2), "y", "float"
    if op == "MaxPool":
        settings["storage_order"] = rng.randrange(2)
        outputs, dtype = rng.choice(["y", "y, y1"]), rng.choice(["float", "float", "int8"])
    elif op == "LpPool":
        settings["p"] = rng.randint(1, 3)
    elif "dilations" not in settings or not settings["ceil_mode"]:
        settings["count_include_pad"] = rng.randrange(2)
    return case(
        f"{dtype}[N,3,{SPATIAL[rank]}] x", f"{outputs} = {op}<{attributes(**settings)}>(x)", 22
    )


def random_resize(seed):
    rng = Random(seed)
    mode, given = rng.choice(["nearest", "linear", "cubic"]), {}
    rank = 2 if mode == "cubic" else rng.choice([1, 2, 2, 3])
    coordinates = rng.choice(
        ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    )
    settings = {"mode": mode, "coordinate_transformation_mode": coordinates}
    if mode == "nearest":
        roundings = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
        settings["nearest_mode"] = rng.choice(roundings)
    elif mode == "cubic":
        settings |= {
            "cubic_coeff_a": rng.choice([-0.5, -0.75]),
            "exclude_outside": rng.randrange(2),
        }
    if mode != "nearest" and rank == 2 and coordinates == "half_pixel":
        settings["antialias"] = rng.randrange(2)
    if rng.randrange(2):
        scales = [2.0, 3.0] if coordinates == "align_corners" else [0.5, 0.7, 1.0, 1.5, 2.0, 3.0]
        inputs, given["k"] = 'x, "", k', [1.0, 1.0, *rng.choices(scales, k=rank)]
    else:
        inputs, given["k"] = 'x, "", "", k', rng.choices([1, 4, 5, 9, 18, 23], k=rank)
        settings["axes"] = list(range(2, 2 + rank))
    node = f"y = Resize<{attributes(**settings)}>({inputs})"
    return case(f"float[N,3,{SPATIAL[rank]}] x", node, 19, **given)


RANDOM = [
    make(seed) for make in (random_convolution, random_pool, random_resize) for seed in range(30)
]
IMAGE, TWICE = "float[N,4,H,W] x", [1.0, 1.0, 2.0, 2.0]
LIKE_Z = 's = Shape(z) y = Resize<{}>(x, "", "", s)'

LISTED = [
    case("float[N,1,4,4] x", 'y = Resize<mode="linear">(x, "", k)', k=[1.0, 1.0, 1.2, 1.2]),
    case(IMAGE, "y = ImageScaler<scale=0.5, bias=[1.0, 2.0, 3.0, 4.0]>(x)", 7),
    case(IMAGE, "y0 = Crop<border=[1, 2, 0, 3]>(x) y1 = Affine<alpha=2.0, beta=1.0>(x)", 8),
    case(IMAGE, 'y = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 1.5]>(x)', 7),
    case(IMAGE, "y = Upsample(x, k)", 9, k=[1.0, 1.0, 3.0, 2.5]),
    case(IMAGE, "y = Resize(x, k)", 10, k=[1.0, 1.0, 0.6, 1.5]),
    case(IMAGE, 'y = Resize<mode="linear">(x, k)', 10, k=[1.0, 1.0, 0.6, 1.5]),
    case(f"{IMAGE}, float[4] k", 'y = Resize<mode="linear">(x, "", k)', k=[1, 1, 0.6, 1.5]),
    case(
        f"{IMAGE}, float[2] s",
        "k = Concat<axis=0>(c, s) y = Upsample(x, k)",
        9,
        s=[2, 3],
        c=[1.0, 1.0],
    ),
    case(
        "uint8[N,H,W,3] x",
        'y = Resize<mode="linear">(x, "", k)',
        x=(0, 255),
        k=[1.0, 2.0, 2.0, 1.0],
    ),
    case("int32[N,S] x", 'y = Resize(x, "", k)', k=[2.0, 1.5]),
    case(
        IMAGE,
        'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn",'
        ' nearest_mode="floor">(x, e, k)',
        11,
        e=random(0),
        k=[1.0, 1.0, 1.5, 2.0],
    ),
    case(
        f"{IMAGE}, float[4] r",
        'y = Resize<mode="linear", axes=[2, 3], extrapolation_value=7.0,'
        ' coordinate_transformation_mode="tf_crop_and_resize">(x, r, "", k)',
        r=[0.1, -0.2, 0.8, 1.3],
        k=[5, 6],
    ),
    *(
        case(
            IMAGE,
            f'y = Resize<mode="linear", axes=[2, 3], keep_aspect_ratio_policy="{policy}">'
            '(x, "", "", k)',
            k=[15, 5],
        )
        for policy in ("not_larger", "not_smaller")
    ),
    *(
        case(f"{IMAGE}, float[N,4,{sizes}] z", LIKE_Z.format(settings))
        for sizes, settings in [
            ("S,T", 'mode="linear"'),
            ("S,T", 'mode="cubic", antialias=1'),
            ("S,T", 'mode="nearest"'),
            ("S,N", 'mode="linear", coordinate_transformation_mode="pytorch_half_pixel"'),
        ]
    ),
    case(
        "float[1,2,3,4] x",
        "y = ConvTranspose<strides=[2, 2], output_shape=[6, 8]>(x, w)",
        w=random(2, 3, 3, 3),
    ),
    case("float[N,2,H,W] x, float[3,2,3,3] w, float[3] c", "y = Conv<pads=[1, 1, 1, 1]>(x, w, c)"),
    case("float[N,2,H,W] x, float[2,3,2,2] w", "y = ConvTranspose<strides=[2, 2]>(x, w)"),
    case(IMAGE, "y0 = GlobalAveragePool(x) y1 = GlobalMaxPool(x) y2 = GlobalLpPool<p=3>(x)"),
    case(
        IMAGE,
        "p, i = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x) s = Shape(x)"
        " y = MaxUnpool<kernel_shape=[2, 2], strides=[2, 2]>(p, i, s)",
    ),
    case(
        "float[N,8,H,W] x",
        'y0 = DepthToSpace<blocksize=2>(x) y1 = DepthToSpace<blocksize=2, mode="CRD">(x)',
    ),
    case("int64[N,3,4,6] x", "f = Cast<to=1>(x) y = SpaceToDepth<blocksize=2>(f)"),
    case(
        "float[N,12,12] x",
        "y = Col2Im<pads=[1, 0, 0, 1], strides=[2, 1]>(x, s, k)",
        s=[5, 5],
        k=[2, 3],
    ),
    case(
        "float[N,4,5,6] x, float[N,24,3,5] o, float[N,12,3,5] m",
        "y = DeformConv<group=2, offset_group=2, pads=[1, 0, 1, 1], strides=[2, 1],"
        " dilations=[2, 1]>(x, w, o, c, m)",
        22,
        w=random(6, 2, 2, 3),
        c=random(6),
    ),
]


@pytest.mark.parametrize("row", RANDOM + LISTED)
def test_against_onnxruntime(row):
    check(row)


def resize_row(coordinates, expected):
    settings = attributes(mode="linear", coordinate_transformation_mode=coordinates)
    return f'y = Resize<{settings}>(x, "", "", k)', [[0, 4]], {"k": [1, 1, 1, 4]}, [expected]


KNOWN = {
    "ceil_mode": (
        "y = AveragePool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(x)",
        [[1, 2, 3], [4, 5, 6], [7, 8, 9]], {}, [[3, 4.5], [7.5, 9]],
    ),
    "padded_strided_conv_transpose": (
        "y = ConvTranspose<strides=[2, 2], pads=[1, 1, 1, 1]>(x, w)",
        [[1, 1], [1, 1]], {"w": np.ones((1, 1, 3, 3), np.float32)},
        [[1, 2, 1], [2, 4, 2], [1, 2, 1]],
    ),
    "half_pixel": resize_row("half_pixel", [0, 1, 3, 4]),
    "asymmetric": resize_row("asymmetric", [0, 2, 4, 4]),
    "align_corners": resize_row("align_corners", [0, 4 / 3, 8 / 3, 4]),
}  # fmt: skip


@pytest.mark.parametrize("nodes, x, given, expected", KNOWN.values(), ids=list(KNOWN))
def test_known_values(nodes, x, given, expected):
    x = np.float32([[x]])
    model = matches_onnxruntime(model_of(f"float{list(x.shape)} x", nodes, **given), x)
    assert_close(run(model, x), [np.float32([[expected]])])


def resizing(**settings):
    return f'y = Resize<{attributes(**settings)}>(x, "", k)'


BUILTINS = [
    (resizing(mode="linear"), "RESIZE_BILINEAR"),
    (resizing(mode="linear", coordinate_transformation_mode="align_corners"), "RESIZE_BILINEAR"),
    (
        resizing(mode="linear", coordinate_transformation_mode="pytorch_half_pixel"),
        "RESIZE_BILINEAR",
    ),
    (resizing(mode="nearest"), "RESIZE_NEAREST_NEIGHBOR"),
    (
        resizing(nearest_mode="floor", coordinate_transformation_mode="asymmetric"),
        "RESIZE_NEAREST_NEIGHBOR",
    ),
    ("y = DepthToSpace<blocksize=2>(x)", "DEPTH_TO_SPACE"),
    ('t = Conv(x, w) y = DepthToSpace<blocksize=2, mode="CRD">(t)', "CONV_2D DEPTH_TO_SPACE"),
    ("y = ConvTranspose<strides=[2, 2], pads=[1, 1, 1, 1]>(x, w, c)", "TRANSPOSE_CONV"),
    ("y = MaxPool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(x)", "MAX_POOL_2D"),
    ("y = AveragePool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(x)", "AVERAGE_POOL_2D"),
    ("y = AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(x)", "AVERAGE_POOL_2D"),
    ('y = Pad<mode="reflect">(x, p)', "MIRROR_PAD"),
    ("y = LRN<size=5>(x)", "LOCAL_RESPONSE_NORMALIZATION"),
]


@pytest.mark.parametrize("sizes", ["1,8,9,10", "N,8,H,W"])
@pytest.mark.parametrize("nodes, expected", BUILTINS)
def test_common_cases_are_one_builtin(nodes, expected, sizes):
    given = {"k": TWICE, "w": random(8, 8, 4, 4), "c": random(8), "p": [0, 0, 1, 1] * 2}
    model = model_of(f"float[{sizes}] x", nodes, **given)
    names = op_names(convert(model, channels_last=["x", "y"]))
    if "SHAPE" in names:  # leave out the operators that compute sizes
        names = (
            names[-1:] if set(names[:-1]) <= {"SHAPE", "SLICE", "MUL", "CONCATENATION"} else names
        )
    assert names == expected.split()


def test_align_corners_with_a_fractional_size_follows_the_exporter():
    nodes = resizing(mode="linear", coordinate_transformation_mode="align_corners")
    model = model_of("float[1,1,5,7] x", nodes, k=[1.0, 1.0, 0.5, 1.5])
    with pytest.raises(flatlite.Error, match="two meanings"):
        convert(model)
    model.producer_name = "pytorch"
    matches_onnxruntime(model)
