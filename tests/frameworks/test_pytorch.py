"""Live PyTorch models. The default check compares each with the module itself."""

import flatlite
import numpy as np
import pytest
from support import assert_close, op_names, run

torch = pytest.importorskip("torch")
nn = torch.nn


def interface(model):
    (signature,) = flatlite.Interpreter(model_path=model.path).get_signature_list().values()
    return signature["inputs"], signature["outputs"]


def checked(source, **options):
    model = flatlite.convert(source, **options)
    check = model.report["check"]
    assert check["compared_with_source"] and check["reference"].startswith("PyTorch")
    return model


class Keyed(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 4)

    def forward(self, x, unused, *, gain=1, shift=None):
        y = self.linear(x.relu_()) * gain + shift
        return {"linear": y, "nothing": None, "x": x + 1, "pair": (y, shift)}


def test_a_training_module_is_converted_as_in_eval_and_left_as_it_was():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.ReLU())
    x = torch.randn(2, 3, 6, 7)
    model = checked(module, example_inputs=x.numpy())
    assert module.training and not module[1].running_mean.any()
    assert interface(model) == (["input"], ["output"])
    assert op_names(model) == ["TRANSPOSE", "CONV_2D", "TRANSPOSE"]
    assert_close(run(model, x.numpy()), [module.eval()(x).detach()])


def test_keywords_and_keys_give_the_names():
    inputs = {"x": torch.randn(2, 3), "unused": torch.ones(1), "gain": 2, "shift": torch.ones(4)}
    model = checked(Keyed().eval(), example_inputs=inputs)
    names = {"x", "unused", "shift"}, {"linear", "x_out", "pair_0", "pair_1"}
    assert tuple(map(set, interface(model))) == names


def test_an_exported_program_keeps_its_dynamic_sizes():
    module, dynamic = nn.Linear(3, 4).eval(), [{0: torch.export.Dim("batch")}]
    model = checked(torch.export.export(module, (torch.randn(2, 3),), dynamic_shapes=dynamic))
    x = torch.randn(5, 3)
    assert_close(run(model, x.numpy()), [module(x).detach()])


def test_a_recurrent_module_with_a_dynamic_batch():
    module, x = nn.LSTM(3, 4, batch_first=True).eval(), torch.randn(2, 5, 3)
    model = checked(module, example_inputs=(x,), dynamic_shapes=[{0: "batch"}])
    y, (h, c) = module(x := torch.randn(3, 5, 3))
    assert_close(run(model, x.numpy()), [y.detach(), h.detach(), c.detach()])


def test_bfloat16_weights():
    module = nn.Linear(3, 4).bfloat16().eval()
    model = checked(module, example_inputs=torch.randn(2, 3).bfloat16())
    assert module.weight.dtype == torch.bfloat16
    assert run(model, np.ones((2, 3), np.float32))[0].dtype == np.float32


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        return x + self.calls.add_(1)


class Deciding(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


REFUSED = {
    "no_examples": (nn.ReLU(), None, "needs example inputs"),
    "state": (Counting(), torch.ones(2), "changes its buffer 'calls'"),
    "python_branch": (Deciding(), torch.ones(2), "PyTorch cannot export the model"),
    "tensor": (torch.ones(2), None, "cannot convert a Tensor"),
}


@pytest.mark.parametrize("source, examples, message", REFUSED.values(), ids=list(REFUSED))
def test_refusals(source, examples, message):
    with pytest.raises(flatlite.Error, match=message):
        flatlite.convert(source, example_inputs=examples)
