import io

import circumflex as cx


def read(content, **options):
    return cx.read_table(
        io.BytesIO(content.encode() if isinstance(content, str) else content), **options
    )


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def cells(column):
    """A column as a list, with None for each gap."""
    return [None if gap else cell for cell, gap in zip(column, column.isna(), strict=True)]
