import torch

from pinn_runner.numerics import linalg


def sample_tensor(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def test_linear_layer_and_its_gradients_equal_torch():
    arguments = [sample_tensor(*shape).requires_grad_() for shape in [(70, 64), (65, 64), (65,)]]
    actual, expected = (layer(*arguments) for layer in (linalg.apply_linear_layer, torch.nn.functional.linear))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(output.sin().sum(), arguments) for output in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_batched_product_and_gram_matrix_equal_torch():
    rows, gram = sample_tensor(300, 40), torch.zeros(300, 300)
    expected = rows @ rows.T
    torch.testing.assert_close(linalg.multiply_batched(rows[None], rows.T[None])[0], expected, atol=1e-4, rtol=1e-4)
    linalg.add_gram(gram, rows)
    torch.testing.assert_close(gram.tril(), expected.tril(), atol=1e-4, rtol=1e-4)
