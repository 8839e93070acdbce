"""Running a recipe under a protocol, and reading the result."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "audits": ["Audit", "recorded_audit"],
        "prediction": ["Predictor", "UnfamiliarImage"],
        "recording": ["record", "recorded", "own_or_recorded"],
        "reporting": ["compare", "report"],
        "result": ["Run"],
        "runner": ["run_paper", "run_seeds"],
        "scoring": ["scoreboard"],
    },
)
