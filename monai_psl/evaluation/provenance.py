"""How a scan was taken and denoised, as far as its files say. Nothing here identifies a patient."""

from dataclasses import asdict

from monai_psl.console import counted
from monai_psl.evaluation.tallies import Summary
from monai_psl.io import Scan


def provenance(source: Scan, denoised: Scan) -> Summary:
    """What is not recorded is None."""
    made, simulated = denoised.derivation, source.derivation
    made = made if made and made.kind == "denoised" else None
    taken = asdict(source.acquisition)
    facts = {
        "model": made and made.method,
        "weights": made and made.weights_hash,
        "level": made and made.level,
        "scanner": " ".join(filter(None, (taken["manufacturer"], taken["model"]))),
        **{key: taken[key] for key in ("kernel", "thickness_mm", "kvp", "tube_current_ma", "exposure_mas")},
        "ctdi_vol_mgy": taken["ctdi_vol_mgy"],
        "simulated_dose": simulated and simulated.dose,
    }
    return {key: value or None for key, value in facts.items()}


def describe(scan: Summary) -> dict[str, str | None]:
    """The report's words for a scan's provenance and grid."""
    facts = scan["provenance"]
    doses = {
        "ctdi_vol_mgy": "{:.3g} mGy volume CT dose index",
        "kvp": "{:g} kV",
        "exposure_mas": "{:.0f} mAs",
        "tube_current_ma": "{:.0f} mA",
        "simulated_dose": "simulated at {:.0%} of the scanned dose",
    }
    slices, rows, columns = scan["shape"]
    pixel_mm = " × ".join(dict.fromkeys(f"{mm:.3g}" for mm in scan["pixel_mm"]))
    return {
        "Model": facts["model"],
        "Weights": facts["weights"],
        "Level": facts["level"],
        "Scan": f"{counted(slices, 'slice')} of {rows}×{columns} at {pixel_mm}\N{NO-BREAK SPACE}mm",
        "Scanner": facts["scanner"],
        "Kernel": facts["kernel"],
        "Slice thickness": facts["thickness_mm"] and f"{facts['thickness_mm']:g} mm",
        "Dose": ", ".join(words.format(facts[key]) for key, words in doses.items() if facts[key]),
    }
