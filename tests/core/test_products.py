import pytest
import torch

from scoutrl.core import products


def operand(shape, layout, generator):
    if layout == "transposed":
        return torch.randn(*shape[:-2], shape[-1], shape[-2], generator=generator).mT
    return torch.randn(shape[-2:] if layout == "shared" else shape, generator=generator).expand(shape)


@pytest.mark.parametrize("members", [(), (3,)])
@pytest.mark.parametrize("layout", ["plain", "transposed", "shared"])
@pytest.mark.parametrize("threads", [1, 2])
def test_the_kernel_equals_torch(members, layout, threads, torch_threads):
    torch_threads(threads)
    generator = torch.Generator().manual_seed(0)
    left, right, bias = (
        operand((*members, *shape), layout, generator) for shape in ((7, 5), (5, 192), (1, 192))
    )
    torch.testing.assert_close(products.product_by_kernel(left, right, bias, None), left @ right + bias)
    out = operand((*members, 7, 192), "plain" if layout == "shared" else layout, generator)
    assert products.product_by_kernel(left, right, None, out) is out
    torch.testing.assert_close(out, left @ right)


@pytest.mark.parametrize(
    ("width", "dtype"), [(256, torch.float32), (250, torch.float32), (256, torch.float64)]
)
def test_large_products_are_right_whichever_way_they_go(width, dtype, monkeypatch):
    monkeypatch.setattr(products, "_BEATS_BLAS", True)
    generator = torch.Generator().manual_seed(0)
    left, right = (torch.randint(-9, 9, shape, generator=generator) for shape in ((128, 128), (128, width)))
    assert torch.equal(products.product(left.to(dtype), right.to(dtype)), (left @ right).to(dtype))
