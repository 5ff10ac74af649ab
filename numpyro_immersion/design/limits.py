"""Size limits, checked before anything large is allocated."""

MAX_PREDICTORS = 100_000
# The most predictors for which the p x p cross-products are formed, as they are when n > p.
MAX_GRAM_PREDICTORS = 15_000
MAX_ENTRIES = 250_000_000
MAX_TABLE_ENTRIES = 1_000_000_000


def check_predictors(p: int, rows: float = float("inf")) -> None:
    square = rows > p + 1
    limit = MAX_GRAM_PREDICTORS if square else MAX_PREDICTORS
    if p > limit:
        # The statistics, their scaled copy and the solver's factorisation are held at once.
        gigabytes = 5 * 8 * p * min(p, rows) / 1e9
        raise ValueError(
            f"{p:,} predictors is past the limit of {limit:,}: the design alone would need about "
            f"{gigabytes:,.1f} GB. Screen the predictors first."
        )


def check_entries(draws: int, width: int, what: str = "coefficients", copies: int = 5) -> None:
    if draws * width > MAX_ENTRIES:
        raise ValueError(
            f"{draws:,} draws of {width:,} {what} is past the limit of {MAX_ENTRIES:,} values: it "
            f"would need about {copies * 8 * draws * width / 1e9:,.1f} GB. Use at most "
            f"{MAX_ENTRIES // width:,} draws."
        )


def check_table(rows: int, columns: int) -> None:
    if rows * columns > MAX_TABLE_ENTRIES:
        raise ValueError(
            f"{rows:,} rows of {columns:,} columns, dummies included, is past the limit of "
            f"{MAX_TABLE_ENTRIES:,} values: it would need {8 * rows * columns / 1e9:,.0f} GB. Pass "
            "it to sufficient_stats in chunks, or as a sparse matrix."
        )


def check_densified(rows: int, columns: int) -> None:
    if rows * columns > MAX_ENTRIES:
        raise ValueError(
            f"This needs X dense, and {rows:,} rows of {columns:,} columns is past the limit of "
            f"{MAX_ENTRIES:,} values: it would need {8 * rows * columns / 1e9:,.1f} GB. Use fewer "
            "rows or columns; or sample_conjugate, which keeps X sparse."
        )
