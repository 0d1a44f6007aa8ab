from datetime import datetime

import pytest

from semantic_retriever.dates import parse_date


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2025년 2월 3일", datetime(2025, 2, 3)),
        ("2025년02월03일 09:30", datetime(2025, 2, 3, 9, 30)),
        ("2025-02-03 오후 2:30:00", datetime(2025, 2, 3, 14, 30)),
        ("2025. 2. 3. 오전 12:05", datetime(2025, 2, 3, 0, 5)),
        ("2025년 2월 3일 오후 12:00", datetime(2025, 2, 3, 12)),
        ("2025년 2월 30일", None),
        ("2025년 2월 3일부터", None),
    ],
)
def test_dates_as_korean_spreadsheets_write_them(text, moment):
    assert parse_date(text) == moment
