"""Symmetric matrices, mostly so small that a call to LAPACK would cost more than the work.

Each kernel works on the leading `size` rows and columns. Cholesky's and Jacobi's methods both keep
their relative accuracy when the columns are in wildly different units.
"""

import math

import numpy as np
from numpy.typing import NDArray

from bicpick.runtime.jit import kernel

Floats = NDArray[np.float64]

_SINGULAR = 1e-13  # A column's variance given the earlier ones, as a share of its own, is rounding error below this.
_MOST_SWEEPS = 40
_LARGE = 5  # From this size, reflections are quicker than Jacobi's rotations.
_GRADED = 1e8  # Past this ratio of variances, reflections would lose the digits of the small eigenvalues.


@kernel(apart=True, borrows=True)
def cholesky(matrix: Floats, factor: Floats, size: int) -> float:
    """Write the lower factor and return ln det; NaN unless the matrix is positive definite.

    If `factor` has only one row, the matrix is diagonal, and both hold their diagonal in that row.
    """
    log_det, product, is_full = 0.0, 1.0, len(factor) > 1
    for i in range(size):
        row = i if is_full else 0
        for j in range(0 if is_full else i, i + 1):
            rest = matrix[row, j]
            for m in range(j if is_full else 0):
                rest -= factor[i, m] * factor[j, m]
            if j < i:
                factor[i, j] = rest / factor[j, j]
            elif rest > _SINGULAR * abs(matrix[row, i]):
                factor[row, i] = math.sqrt(rest)
            else:
                return math.nan
        product *= factor[row, i]
        if not 1e-100 < product < 1e100:
            log_det, product = log_det + math.log(product), 1.0
    return 2 * (log_det + math.log(product))


@kernel(apart=True, borrows=True)
def whitener(matrix: Floats, inverse: Floats, size: int) -> float:
    """As `cholesky`, but write the factor's inverse, which turns deviations into standard normals."""
    log_det = cholesky(matrix, inverse, size)
    for i in range(size):
        row = i if len(inverse) > 1 else 0
        reciprocal = 1 / inverse[row, i]
        for j in range(row):
            total = 0.0
            for m in range(j, i):
                total += inverse[i, m] * inverse[m, j]
            inverse[i, j] = -total * reciprocal
        inverse[row, i] = reciprocal
    return log_det


@kernel(inline=True, borrows=True)
def rotate_rows(matrix: Floats, size: int, i: int, j: int, cos: float, sin: float) -> None:
    for m in range(size):
        first, second = matrix[i, m], matrix[j, m]
        matrix[i, m], matrix[j, m] = cos * first + sin * second, cos * second - sin * first


@kernel(inline=True, borrows=True)
def _turned(first: float, second: float, between: float, cos: float, sin: float) -> tuple[float, float, float]:
    """Two variances and their covariance, after their axes have turned."""
    return (
        cos * cos * first + 2 * cos * sin * between + sin * sin * second,
        sin * sin * first - 2 * cos * sin * between + cos * cos * second,
        cos * sin * (second - first) + (cos * cos - sin * sin) * between,
    )


@kernel(inline=True, borrows=True)
def rotate(matrix: Floats, size: int, i: int, j: int, cos: float, sin: float) -> None:
    """Express a symmetric matrix in axes of which `i` and `j` have turned."""
    first, second, between = _turned(matrix[i, i], matrix[j, j], matrix[i, j], cos, sin)
    rotate_rows(matrix, size, i, j, cos, sin)
    matrix[i, i], matrix[j, j], matrix[i, j], matrix[j, i] = first, second, between, between
    for m in range(size):
        matrix[m, i], matrix[m, j] = matrix[i, m], matrix[j, m]


@kernel(inline=True, borrows=True)
def half_angle(along: float, across: float) -> tuple[float, float]:
    """The cosine and sine of half the angle whose tangent is `across / along`."""
    if abs(across) < abs(along):
        ratio = across / along
        tangent = ratio / (1 + math.sqrt(1 + ratio * ratio))
    else:
        ratio = along / across
        tangent = math.copysign(1.0, ratio) / (abs(ratio) + math.sqrt(1 + ratio * ratio))
    cos = 1 / math.sqrt(1 + tangent * tangent)
    return cos, tangent * cos


@kernel(reorder_sums=True, borrows=True)
def _tridiagonalise(matrix: Floats, axes: Floats, size: int, room: Floats) -> None:
    """By Householder's reflections, which turn the rows of `axes` too. Only the upper band is left valid."""
    normal, image = room[0], room[1]
    for k in range(size - 2):
        squares = 0.0
        for j in range(size):
            normal[j] = matrix[k, j] if j > k else 0.0
            squares += normal[j] * normal[j]
        if squares == 0:
            continue
        length = math.copysign(math.sqrt(squares), normal[k + 1])
        factor, along = 1 / (squares + length * normal[k + 1]), 0.0
        normal[k + 1], matrix[k, k + 1] = normal[k + 1] + length, -length
        for target in (axes, matrix):
            for j in range(size):
                image[j] = 0.0
            for i in range(k + 1, size):
                _add_multiple(factor * normal[i], target[i], image, size)
            for i in range(k + 1, size):
                _add_multiple(-normal[i], image, target[i], size)
        for j in range(size):
            along += factor * image[j] * normal[j]
        for i in range(k + 1, size):
            _add_multiple(along * normal[i] - image[i], normal, matrix[i], size)


@kernel(reorder_sums=True, inline=True, borrows=True)
def _add_multiple(factor: float, source: Floats, target: Floats, size: int) -> None:
    for j in range(size):
        target[j] += factor * source[j]


@kernel(paste=True)
def _chase_bulges(band: Floats, axes: Floats, size: int) -> None:
    """Diagonalise a tridiagonal matrix, by QR steps with Wilkinson's shift (Golub and Van Loan 2013, section 8.3)."""
    last = size - 1
    for _ in range(_MOST_SWEEPS * size):
        first = last
        while first and abs(band[first - 1, first]) > 1e-16 * abs(band[first - 1, first - 1] + band[first, first]):
            first -= 1
        if first == last:
            last -= 1
            if last < 1:
                break
            continue
        half, between = (band[last - 1, last - 1] - band[last, last]) / 2, band[last - 1, last]
        shift = band[last, last] - between**2 / (half + math.copysign(math.sqrt(half**2 + between**2), half))
        lead, bulge = band[first, first] - shift, band[first, first + 1]
        for i in range(first, last):
            length = math.sqrt(lead * lead + bulge * bulge)
            cos, sin = lead / length, bulge / length
            if i > first:
                band[i - 1, i] = length
            band[i, i], band[i + 1, i + 1], lead = _turned(band[i, i], band[i + 1, i + 1], band[i, i + 1], cos, sin)
            band[i, i + 1] = lead
            if i + 1 < last:
                bulge, band[i + 1, i + 2] = sin * band[i + 1, i + 2], cos * band[i + 1, i + 2]
            rotate_rows(axes, size, i, i + 1, cos, sin)


@kernel
def diagonalise(matrix: Floats, axes: Floats, size: int) -> None:
    """Leave the eigenvalues on the diagonal, largest first, and the eigenvectors in the rows of `axes`."""
    least, most = math.inf, 0.0
    for i in range(size):
        least, most = min(least, matrix[i, i]), max(most, matrix[i, i])
        for j in range(size):
            axes[i, j] = i == j
    if size >= _LARGE and 1e-100 < most < min(_GRADED * least, 1e100):
        _tridiagonalise(matrix, axes, size, np.empty((2, size)))
        _chase_bulges(matrix, axes, size)
        for i in range(size):
            for j in range(i):
                matrix[i, j] = matrix[j, i] = 0.0
    for _ in range(_MOST_SWEEPS):
        is_diagonal = True
        for i in range(size):
            for j in range(i):
                between = matrix[i, j]
                # The likelihood is stationary at the true axes, so an error of 1e-7 costs 1e-14.
                if between != 0 and abs(between / matrix[i, i] * (between / matrix[j, j])) > 1e-14:
                    cos, sin = half_angle(matrix[i, i] - matrix[j, j], 2 * between)
                    rotate(matrix, size, i, j, cos, sin)
                    rotate_rows(axes, size, i, j, cos, sin)
                    matrix[i, j] = matrix[j, i] = 0.0
                    is_diagonal = False
        if is_diagonal:
            break
    for i in range(size):
        for j in range(i + 1, size):
            if matrix[j, j] > matrix[i, i]:
                matrix[i, i], matrix[j, j] = matrix[j, j], matrix[i, i]
                rotate_rows(axes, size, i, j, 0.0, 1.0)


@kernel(reorder_sums=True)
def into_axes(matrix: Floats, axes: Floats, size: int) -> None:
    """Replace `matrix` by `axes @ matrix @ axes.T`."""
    half = np.empty((size, size))
    for i in range(size):
        for j in range(size):
            total = 0.0
            for m in range(size):
                total += axes[i, m] * matrix[j, m]
            half[i, j] = total
    for i in range(size):
        for j in range(i + 1):
            total = 0.0
            for m in range(size):
                total += half[i, m] * axes[j, m]
            matrix[i, j] = matrix[j, i] = total


@kernel(reorder_sums=True)
def out_of_axes(matrix: Floats, axes: Floats, size: int) -> None:
    """Replace a `matrix` that is diagonal in `axes` by `axes.T @ matrix @ axes`."""
    root = np.empty((size, size))
    for m in range(size):
        spread = math.sqrt(matrix[m, m])
        for i in range(size):
            root[i, m] = spread * axes[m, i]
    for i in range(size):
        for j in range(i + 1):
            total = 0.0
            for m in range(size):
                total += root[i, m] * root[j, m]
            matrix[i, j] = matrix[j, i] = total
