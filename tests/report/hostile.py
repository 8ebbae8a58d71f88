from bicpick import Comparison, Fit

NAMES = [
    "<script>document.title='run'</script>",
    "<img src=x onerror=alert(1)>",
    r"$\frac{$ & 50% #1_a ^ \input{x}",
    "مدل ۲",
    "=cmd|' /C calc'!A0",
    "[a](https://example.org) **b** `c` _d_ ~e~",
    "{{ 7 * 7 }} &amp;",
    '*模型 Zürich -- "ą"',
    "w" * 150,
]
CONTROLS = "esc\x1b[31m\u202eabc\ndef"
CONTROLS_SPELLED = r"esc\x1b[31m\u202eabc\ndef"


def hostile_comparison():
    fits = [Fit(-100 - 0.7 * i, 3, 50, name=name) for i, name in enumerate([*NAMES, CONTROLS])]
    return Comparison([*fits, Fit(float("nan"), 3, 50, name="failed")], seed=41)
