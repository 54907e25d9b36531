"""Text that would run in a page, a spreadsheet or a terminal, were it not kept as text."""

TITLE = '=1+1 "\'></title><img src=x onerror="window.ran=1"> {{7*7}} \x1b[2J\u2069\u202e'
SYMBOL = '="><img src=y>\x07\x9b'
REASON = "@SUM(A1)</bdi><script>window.ran=1</script>\x1b]0;x\x07\n=2+2"


def shown(text):
    return "".join(char if char.isprintable() else " " for char in text)
