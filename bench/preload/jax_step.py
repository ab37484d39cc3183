"""Trains a small network in JAX. Prints the median microseconds of a step, and the loss."""

import statistics
import time
from typing import Any

import jax
import jax.numpy as jnp

LAYERS, WIDTH, BATCH = 8, 1024, 4096
STEPS_IN_ROUND, ROUNDS = 20, 10


def loss_of(weights: Any, inputs: Any) -> Any:  # noqa: ANN401
    hidden = inputs
    for up, down in weights:
        hidden += jax.nn.gelu(hidden @ up) @ down
    return jnp.mean((hidden - jnp.sin(inputs)) ** 2)


def train(weights: Any, inputs: Any) -> Any:  # noqa: ANN401
    loss, gradients = jax.value_and_grad(loss_of)(weights, inputs)
    return jax.tree.map(lambda weight, slope: weight - 0.1 * slope, weights, gradients), loss


def main() -> None:
    def wave(rows: int, columns: int, scale: float) -> Any:  # noqa: ANN401
        return scale * jnp.sin(jnp.arange(rows * columns, dtype="f4") ** 1.1).reshape(rows, columns)

    weights = [(wave(WIDTH, 4 * WIDTH, 0.01), wave(4 * WIDTH, WIDTH, 0.01)) for _ in range(LAYERS)]
    inputs = wave(BATCH, WIDTH, 1)
    step = jax.jit(train)
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        for _ in range(STEPS_IN_ROUND):
            weights, loss = step(weights, inputs)
        loss.block_until_ready()
        times.append((time.perf_counter() - start) / STEPS_IN_ROUND * 1e6)
    print(f"{statistics.median(times[1:]):.1f} {float(loss):.3g}")


if __name__ == "__main__":
    main()
