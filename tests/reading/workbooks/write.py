"""Writes the sample table in the formats that openpyxl cannot. From the root of the checkout:

pip install xlwt odfpy pyxlsbwriter && PYTHONPATH=tests/reading python tests/reading/workbooks/write.py
"""

from pathlib import Path

import xlwt
from pyxlsbwriter import XlsbWriter
from samples import CLEAN, DAYS

HERE = Path(__file__).parent
frame = CLEAN.assign(day=DAYS)
rows = [list(frame), *([*row[:-1], row[-1].to_pydatetime()] for row in frame.itertuples(index=False))]

frame.to_excel(HERE / "survey.ods", index=False)

with XlsbWriter(str(HERE / "survey.xlsb")) as writer:
    writer.add_sheet("Survey")
    writer.write_sheet(rows)

book = xlwt.Workbook()
sheet = book.add_sheet("Survey")
for i, row in enumerate(rows):
    for j, cell in enumerate(row):
        sheet.write(i, j, cell, xlwt.easyxf(num_format_str="YYYY-MM-DD" if j == 4 else "General"))
book.save(HERE / "survey.xls")
