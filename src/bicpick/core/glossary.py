"""What the headings that many tables share mean, for their captions."""

_CRITERIA = {
    "BIC": "Bayesian information criterion",
    "EBIC": "extended Bayesian information criterion",
    "AIC": "Akaike's information criterion",
    "AICc": "Akaike's information criterion, corrected for small samples",
    "HQIC": "Hannan and Quinn's information criterion",
    "CAIC": "consistent AIC",
    "ICL": "integrated completed likelihood, which is BIC plus a penalty for overlapping clusters",
}
MEANINGS = {
    "log-lik": "Log-lik: maximised log-likelihood.",
    "params": "Params: number of estimated parameters.",
    "probability": "Probability: posterior probability, if one of the models tried is true.",
    "weight": "Weight: relative support among the models tried, which is not a posterior probability.",
}


def criterion_meaning(label: str) -> str:
    return f"{label}: {_CRITERIA.get(label, 'the score')} (lower is better)."
