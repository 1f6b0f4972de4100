"""Writes Keras files as its releases do, with h5py alone."""

import io
import json
import zipfile

import h5py


def layer(kind, name, **config):
    return {"class_name": kind, "config": {"name": name, "trainable": True, **config}}


def entry(name, *shape, dtype="float32"):
    config = {"name": name, "dtype": dtype, "batch_input_shape": [None, *shape]}
    return {"class_name": "InputLayer", "config": config}


def sequential(*layers, name="sequential"):
    return {"class_name": "Sequential", "config": {"name": name, "layers": list(layers)}}


def called(saved, *calls):
    """In Keras 2's notation. A call is its inputs: names, or [name, call, result, keywords]."""
    nodes = [[[x, 0, 0, {}] if isinstance(x, str) else x for x in call] for call in calls]
    return {**saved, "name": saved["config"]["name"], "inbound_nodes": nodes}


def functional(inputs, outputs, *layers, name="model"):
    ends = [[[x, 0, 0] if isinstance(x, str) else x for x in side] for side in (inputs, outputs)]
    layers = [saved if "inbound_nodes" in saved else called(saved) for saved in layers]
    config = {"name": name, "layers": layers, "input_layers": ends[0], "output_layers": ends[1]}
    return {"class_name": "Functional", "config": config}


def write_h5(path, model, release="2.15.0", **weights):
    """Each keyword is a layer, with its weights as a list or by their names."""
    with h5py.File(path, "w") as file:
        file.attrs.update(model_config=json.dumps(model), keras_version=release)
        root = file.create_group("model_weights")
        root.attrs["layer_names"] = [name.encode() for name in weights]
        for name, arrays in weights.items():
            if isinstance(arrays, list):
                arrays = {f"{name}/weight_{index}:0": x for index, x in enumerate(arrays)}
            group = root.create_group(name)
            group.attrs["weight_names"] = [key.encode() for key in arrays]
            group.update(arrays)
    return path


def archive_members(model, weights, release="3.10.0"):
    """`weights` are lists, by the paths of their layers."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        for name, arrays in weights.items():
            file.create_group(f"{name}/vars").update({str(i): x for i, x in enumerate(arrays)})
    return {
        "config.json": json.dumps(model).encode(),
        "metadata.json": json.dumps({"keras_version": release}).encode(),
        "model.weights.h5": buffer.getvalue(),
    }


def write_zip(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path
