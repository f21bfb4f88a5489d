"""Workbooks, slides, RTF and encodings."""

import datetime
import os
import zipfile

import openpyxl
import pptx
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.comments import Comment
from openpyxl.utils.datetime import CALENDAR_MAC_1904

import kvsift as package

TEXT = "Søren owes €73 to the café."


def rows_of(path):
    lines = package.read_files(path).text().splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if "|" in line and "--" not in line]


@pytest.mark.parametrize("is_from_1904", [False, True])
def test_a_cell_reads_as_the_sheet_shows_it(tmp_path, is_from_1904):
    cells = [
        (datetime.date(2024, 2, 29), "dd/mm/yyyy", "2024-02-29"),
        (datetime.date(1999, 12, 31), "mm-dd-yy", "1999-12-31"),
        (datetime.datetime(2024, 5, 9, 14, 30), "[$-409]d mmm yy h:mm", "2024-05-09 14:30"),
        (datetime.time(7, 5, 9), "h:mm:ss", "07:05:09"),
        (datetime.timedelta(hours=50), "[h]:mm", "50:00"),
        (12345678, "General", "12345678"),
        (0.1 + 0.2, "General", "0.3"),
        (0.075, "0.0%", "7.5%"),
        (-1250.5, '#,##0.00 "€";[Red]-#,##0.00 "€"', "-1250.5 €"),
        (3, '0 "days"', "3"),
        (2134, "00000", "02134"),
        ("007", "@", "007"),
        (True, "General", "TRUE"),
        ("=A2+1", "General", "=A2+1"),
        ("two\nlines & <b>", "General", "two lines & <b>"),
        (CellRichText("73", TextBlock(InlineFont(b=True), "19")), "General", "7319"),
    ]
    book = openpyxl.Workbook()
    if is_from_1904:
        book.epoch = CALENDAR_MAC_1904
    book.active.append(["Value", "Note", "Row"])
    for row, (value, code, _) in enumerate(cells, 2):
        book.active.cell(row, 1, value).number_format = code
        book.active.cell(row, 3, row)
    book.active["XFD1048576"] = "far"
    book.save(tmp_path / "a.xlsx")
    expected = [[shown, "", str(row), ""] for row, (_, _, shown) in enumerate(cells, 2)]
    assert rows_of(tmp_path / "a.xlsx") == [["Value", "Note", "Row", ""], *expected, ["", "", "", "far"]]


def test_shared_strings_are_read_and_comments_are_named(kvsift, tmp_path):
    with zipfile.ZipFile(kvsift.data / "sheets.xlsx") as old, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as new:
        link = '<Relationship Id="s" Type="x/sharedStrings" Target="sharedStrings.xml"/></Relationships>'
        for name in old.namelist():
            text = old.read(name).decode().replace('"inlineStr"><is><t>Harbour plan</t></is>', '"s"><v>1</v>')
            new.writestr(name, text.replace("</Relationships>", link) if "workbook" in name else text)
        new.writestr(
            "xl/sharedStrings.xml",
            "<sst><si><t>A</t></si><si><r><t>Ko</t></r><r><t>be</t></r><rPh><t>x</t></rPh></si></sst>",
        )
    assert rows_of(tmp_path / "a.xlsx") == [["Kobe"], ["The pier opens on 9 May."]]
    book = openpyxl.load_workbook(kvsift.data / "sheets.xlsx")
    book.active["A1"].comment = Comment("Check this.", "Ines")
    book.save(tmp_path / "b.xlsx")
    with pytest.warns(UserWarning, match="has comments"):
        package.read_files(tmp_path / "b.xlsx")


def test_slides_have_their_groups_notes_and_tables_in_order(tmp_path):
    deck = pptx.Presentation()
    first, _, last = (deck.slides.add_slide(deck.slide_layouts[5]) for _ in range(3))
    first.shapes.title.text = "Harbour plan"
    box = first.shapes.add_group_shape().shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9)
    for part in ("The code is 73", "19."):
        box.text_frame.paragraphs[0].add_run().text = part
    first.notes_slide.notes_text_frame.text = "Say it slowly."
    table = last.shapes.add_table(2, 3, 0, 0, 9, 9).table
    for place, text in {(0, 0): "Port", (0, 1): "Piers", (0, 2): "Boats", (1, 0): "Larkby", (1, 2): "77"}.items():
        table.cell(*place).text = text
    deck.save(tmp_path / "a.pptx")
    text = package.read_files(tmp_path / "a.pptx").text()
    assert text.split("|")[0].split("\n\n") == [
        "Slide 1:",
        "Harbour plan",
        "The code is 7319.",
        "Notes:",
        "Say it slowly.",
        "Slide 3:",
        "",
    ]
    assert rows_of(tmp_path / "a.pptx") == [["Port", "Piers", "Boats"], ["Larkby", "", "77"]]


@pytest.mark.parametrize(("name", "place"), [("sheets.xlsx", "sheet Dates"), ("slides.pptx", "slide 2")])
def test_a_source_names_its_sheet_or_slide(kvsift, tmp_path, name, place):
    question, flags = "When does the pier open?", ("-m", kvsift.demo, "-n", 12, "--temp", 0, "--cite")
    kvsift.json("compress", "-m", kvsift.demo, "-f", kvsift.data / name, "-o", tmp_path / "a.kvs")
    source = kvsift.json("ask", *flags, "--cache", tmp_path / "a.kvs", "-q", question)["answers"][0]["sources"][0]
    assert (source["place"], "9 May" in source["text"]) == (place, True)
    chat = kvsift.run("chat", *flags, "-f", kvsift.data / name, input=question)
    assert f"Sources:\n  {kvsift.data / name}, {place}: " in chat.stdout


def test_a_source_in_a_table_is_its_whole_row(kvsift, tmp_path):
    cells = ["Larkby lies on the north coast. It has no pier", "The code is 7319. Keep it secret"]
    (tmp_path / "a.html").write_text(f"<table><tr><th>Port<th>Note<tr><td>{cells[0]}<td>{cells[1]}</table>")
    (tmp_path / "b.html").write_text(f"<table><tr><th>Port<th>Note<tr><td>{cells[0]}<td><p>{cells[1]}<p>Really</table>")
    (tmp_path / "a.md").write_text(f"| Port | Note |\n|---|---|\n| {cells[0]} | {cells[1]} |\n")
    (tmp_path / "a.csv").write_text(f'Port,Note\n"{cells[0]}\n",{cells[1]}\n')
    model = package.Model(kvsift.demo)
    for path in tmp_path.iterdir():
        document = package.Document(model, package.read_files(path), answer_prefix="The code is")
        source = document.cite("What is the code?", document.ask("What is the code?", max_tokens=5))[0]
        assert [word for word in ("Larkby", "7319", "secret", "Note") if word in source.text] == [
            "Larkby",
            "7319",
            "secret",
        ], source.text


def test_rtf_is_read_under_any_name_and_refused_where_it_would_be_garbled(tmp_path):
    (tmp_path / "a.doc").write_text(r"{\rtf1\ansi\ansicpg1252 S\'f8ren owes \'8073 to the caf\'e9.\par}")
    (tmp_path / "b.rtf").write_text(r"{\rtf1\ansi\ansicpg1251\uc1 \u1044\'c4\u1072\'e0\par}")
    (tmp_path / "c.rtf").write_text(r"{\rtf1\ansi\ansicpg1251 \'c4\'e0\par}")
    assert [package.read_files(tmp_path / name).text() for name in ("a.doc", "b.rtf")] == [TEXT, "\u0414\u0430"]
    with pytest.raises(package.InputError, match="in a code page that pandoc cannot read"):
        package.read_files(tmp_path / "c.rtf")


def test_another_format_is_refused_by_its_real_name(kvsift, tmp_path):
    (tmp_path / "a.xls").write_bytes(b"\xd0\xcf\x11\xe0" + bytes(600))
    (tmp_path / "cut.xlsx").write_bytes((kvsift.data / "sheets.xlsx").read_bytes()[:900])
    causes = {kvsift.data / "sheets.ods": "is an OpenDocument spreadsheet", tmp_path / "a.xls": "Save it as XLSX"}
    for path, cause in (causes | {tmp_path / "cut.xlsx": "is damaged"}).items():
        with pytest.raises(package.InputError, match=cause):
            package.read_files(path)


@pytest.mark.parametrize(
    ("program", "script", "name", "cause"),
    [
        (
            "pandoc",
            'test $1 = --version && echo "pandoc 2.9.2.1"',
            "header.docx",
            "2.15 or later, and the PATH has 2.9.2.1",
        ),
        (
            "pandoc",
            'test $1 = --version && echo "pandoc 3.1.11"',
            "sheets.xlsx",
            "3.8.3 or later, and the PATH has 3.1.11",
        ),
        ("pandoc", 'test $1 = --version && echo "pandoc 3.10"', "slides.pptx", "is damaged"),
        (
            "pdftotext",
            "echo \"Syntax Error: Missing language pack for 'Adobe-Japan1' mapping\" >&2",
            "table.pdf",
            "poppler-data",
        ),
    ],
)
def test_a_converter_that_lacks_something_is_the_cause(kvsift, monkeypatch, tmp_path, program, script, name, cause):
    (tmp_path / program).write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / program).chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(package.InputError, match=cause):
        package.read_files(kvsift.data / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_outranks_the_flag(tmp_path, encoding):
    text = f"{TEXT} \U0001f41f\r\n" * 500
    for name in ("a.txt", "a.html"):
        (tmp_path / name).write_bytes(f"\ufeff{text}".encode(encoding))
        for given in ("", "windows-1252"):
            assert package.read_files(tmp_path / name, encoding=given).text().split() == text.split()


@pytest.mark.parametrize(
    ("encoding", "text"), [("windows-1252", TEXT), ("shift_jis", "港は五月に開く。"), ("UTF-16LE", TEXT * 200)]
)
def test_the_flag_names_what_is_neither_marked_nor_utf_8(tmp_path, encoding, text):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    (tmp_path / "b.txt").write_text(TEXT)
    assert [file.text for file in package.read_files(tmp_path, encoding=encoding).read] == [text, TEXT]
    with pytest.raises(package.InputError, match="as in --encoding"):
        package.read_files(tmp_path / "a.txt")


def test_a_wrong_encoding_loses_no_text(kvsift, tmp_path):
    (tmp_path / "a.txt").write_bytes(b"Fine\n\x81\n")
    (tmp_path / "cut.txt").write_bytes(TEXT.encode("utf-16")[:-1])
    ask = ("ask", "-m", kvsift.babbler, "-q", "Who?", "-f")
    kvsift.refuses(*ask, tmp_path / "a.txt", "--encoding", "cp1252", saying="is binary or not cp1252 text (line 2)")
    kvsift.refuses(*ask, tmp_path / "cut.txt", saying="is binary or not UTF-16LE text (line 1)")
    for name in ("klingon", "cp1252//IGNORE"):
        kvsift.refuses(*ask, kvsift.handbook, "--encoding", name, saying="unknown encoding")
