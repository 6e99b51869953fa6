"""Recursive filters, transforms and convolutions by windows."""

import cmath

import numpy as np

from .registry import kernel


def low_pass():
    """The coefficients of a second-order filter."""
    return np.array([0.0675, 0.135, 0.0675]), np.array([1.0, -1.143, 0.4128])


@kernel(lambda rng, seed: (*low_pass(), rng.normal(size=16_000 + seed)))
def iir_filter(b, a, x):
    y = np.zeros(len(x))
    for n in range(len(x)):
        for k in range(len(b)):
            if n >= k:
                y[n] += b[k] * x[n - k]
        for k in range(1, len(a)):
            if n >= k:
                y[n] -= a[k] * y[n - k]
    return y


class Biquad:
    def __init__(self, b, a):
        self.b0, self.b1, self.b2 = b.tolist()
        _, self.a1, self.a2 = a.tolist()
        self.z1 = self.z2 = 0.0

    def process(self, x):
        y = self.b0 * x + self.z1
        self.z1 = self.b1 * x - self.a1 * y + self.z2
        self.z2 = self.b2 * x - self.a2 * y
        return y


@kernel(lambda rng, seed: ([Biquad(*low_pass()) for _ in range(3)], rng.random(20_000 + seed)))
def biquad_cascade(sections, samples):
    out = np.empty_like(samples)
    for n, sample in enumerate(samples):
        for section in sections:
            sample = section.process(sample)
        out[n] = sample
    return out


@kernel(lambda rng, seed: (rng.normal(size=12_000 + seed), rng.normal(size=12_000 + seed), 16))
def lms_filter(x, desired, taps, rate=0.005):
    weights, errors = np.zeros(taps), np.zeros(len(x))
    for n in range(taps, len(x)):
        window = x[n - taps : n][::-1]
        errors[n] = desired[n] - np.dot(weights, window)
        weights += 2 * rate * errors[n] * window
    return weights, errors


@kernel(lambda rng, seed: (rng.random((100 + seed, 100)), rng.random((5, 5))))
def convolve_image(image, weights):
    height, width = weights.shape
    out = np.zeros((image.shape[0] - height + 1, image.shape[1] - width + 1))
    flipped = weights[::-1, ::-1]
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = np.sum(image[i : i + height, j : j + width] * flipped)
    return out


@kernel(lambda rng, seed: (rng.random((110 + seed, 110), dtype=np.float32), 2))
def max_pooling(image, size):
    out = np.empty((image.shape[0] - size + 1, image.shape[1] - size + 1), dtype=image.dtype)
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = image[i : i + size, j : j + size].max()
    return out


@kernel(lambda rng, seed: (rng.normal(size=2_000 + seed), 30))
def rolling_outliers(series, width, threshold=2.0):
    outliers = []
    for t in range(width, len(series)):
        window = series[t - width : t]
        score = (series[t] - window.mean()) / window.std()
        if abs(score) > threshold:
            outliers.append((t, score))
    return outliers


@kernel(lambda rng, seed: (rng.normal(size=(24 + seed, 512)) + 0j,))
def radix2_fft(frames):
    n = frames.shape[1]
    for x in frames:
        j = 0
        for i in range(1, n):
            bit = n >> 1
            while j & bit:
                j ^= bit
                bit >>= 1
            j |= bit
            if i < j:
                x[i], x[j] = x[j], x[i]
        size = 2
        while size <= n:
            root = cmath.exp(-2j * cmath.pi / size)
            for start in range(0, n, size):
                w = 1 + 0j
                for k in range(start, start + size // 2):
                    even, odd = x[k], w * x[k + size // 2]
                    x[k], x[k + size // 2] = even + odd, even - odd
                    w *= root
            size *= 2
