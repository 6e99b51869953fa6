"""Why each break, recapture and fallback happened, as data."""
