"""Which scales, in µm per pixel, a microscope can have."""

from cytoray.errors import UserError

FINEST, COARSEST = 0.05, 4


def is_plausible(mpp: float | None) -> bool:
    return mpp is not None and FINEST <= mpp <= COARSEST


def check_mpp(mpp: float, where: str = "--mpp") -> None:
    if not is_plausible(mpp):
        raise UserError(
            f"A scale of {mpp:g} µm per pixel is outside {FINEST} to {COARSEST}. "
            f"Check {where}: a 40× scan has about 0.25."
        )
