import pytest
from flatlite.converter.quantization import quantizer
from flatlite.runtime.real import RealRuntime


class LastingRuntime(RealRuntime):
    def close(self):
        pass


@pytest.fixture(scope="package", autouse=True)
def one_runtime():
    """Starting a runtime takes longer than quantizing these models."""
    runtime = LastingRuntime()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantizer, "RealRuntime", lambda: runtime)
        yield
    RealRuntime.close(runtime)
