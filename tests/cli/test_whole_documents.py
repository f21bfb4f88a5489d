"""A document's text is read whole, or a warning says what was not."""

import random
import re
import subprocess
import zipfile

import pytest
from fpdf import FPDF

import kvsift as package


def read(path):
    (file,) = package.read_files(path).read
    assert file.warnings == []
    return file.text


def warning_of(path):
    with pytest.warns(UserWarning) as caught:
        package.read_files(path)
    return " ".join(str(each.message) for each in caught)


def rows_of(text):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("|")]


def rezip(path, changes):
    """Each change turns a member's text, which is empty if it is new, into another."""
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()}
    for name, change in changes.items():
        members[name] = change(members.get(name, b"").decode()).encode()
    with zipfile.ZipFile(path, "w") as new:
        for name, content in members.items():
            new.writestr(name, content)
    return path


def test_a_table_is_read_row_by_row_with_its_empty_cells(kvsift):
    assert rows_of(read(kvsift.data / "table.pdf")) == [
        ["Port", "Spring", "Autumn"],
        ["Oxmouth", "310", "420"],
        ["Larkby", "", "77"],
        ["Wendle", "58", "64"],
    ]


def test_latex_tables_are_too_and_two_columns_of_prose_stay_in_order(kvsift):
    text = read(kvsift.data / "latex-tables.pdf")
    assert rows_of(text) == [
        ["Port", "Spring", "Autumn", "Boats"],
        ["Oxmouth", "310", "420", "3"],
        ["Larkby", "", "77", "1"],
        ["Wendle Sands", "1,058", "64", ""],
        ["Code", "Meaning", "Fee"],
        ["K1", "A single crossing for one adult, with as much luggage as that adult can carry on board", "12"],
        ["K2", "A return crossing within the week, which may not be passed on to any other traveller", ""],
        ["K3", "Freight", "40"],
        ["Name of boat", "Length in metres", "Size of crew"],
        ["Grey Heron", "21", ""],
        ["Little Tern", "", "2"],
        ["Old Puffin", "9", "4"],
    ]
    assert "Passengers carried" in text
    assert re.findall(r"(?i)paragraph\s(\d)", text) == [str(number) for number in range(1, 10) for _ in range(2)]


@pytest.mark.parametrize("seed", range(20))
def test_any_table_comes_back_as_it_was_drawn(tmp_path, seed):
    generator = random.Random(seed)
    columns = generator.randint(2, 6)
    rows = [[f"Head{column}" for column in range(columns)]]
    for row in range(generator.randint(2, 12)):
        figures = [str(generator.randint(0, 10 ** generator.randint(1, 5))) for _ in range(columns - 1)]
        if row > 0 and columns > 2:
            figures[generator.randrange(columns - 1)] = ""
        rows.append([f"Row {row}", *figures])
    pdf = FPDF()
    pdf.add_page()
    pdf.set_font(generator.choice(["helvetica", "times", "courier"]), size=generator.randint(8, 12))
    pdf.multi_cell(0, text="Before it stands a sentence that runs on and on. " * 6, new_x="LEFT")
    with pdf.table(rows, text_align=generator.choice(["LEFT", "RIGHT", "CENTER"])):
        pass
    pdf.multi_cell(0, text="After it stands another that is just as long. " * 6)
    pdf.output(tmp_path / "a.pdf")
    text = read(tmp_path / "a.pdf")
    assert rows_of(text) == rows
    assert (text.count("Before"), text.count("After")) == (6, 6)
    assert text.rindex("Before") < text.index("|") < text.index("After")


def test_figures_in_brackets_are_no_list_markers(tmp_path):
    rows = [
        ["Depreciation of plant and equipment", "(12)", "(9)"],
        ["Interest paid on long-term borrowings", "-", "(31)"],
        ["Purchase of intangible assets abroad", "", "(44)"],
    ]
    pdf = FPDF()
    pdf.add_page()
    pdf.set_font("helvetica", size=10)
    with pdf.table(rows, col_widths=(3, 1, 1), first_row_as_headings=False):
        pass
    pdf.output(tmp_path / "a.pdf")
    assert rows_of(read(tmp_path / "a.pdf")) == rows


def test_loosely_justified_prose_is_no_table(kvsift, tmp_path):
    pdf = FPDF()
    pdf.add_page()
    pdf.set_font("times")
    prose = " ".join(
        (kvsift.data / "time-machine.txt").read_text()[3000:6000].encode("ascii", "ignore").decode().split()
    )
    with pdf.text_columns(text_align="J", ncols=2, gutter=6) as columns:
        columns.write(prose * 2)
    pdf.output(tmp_path / "a.pdf")
    assert rows_of(read(tmp_path / "a.pdf")) == []


def test_a_scanned_page_is_named_with_its_remedy(kvsift):
    path = kvsift.data / "half-scan.pdf"
    asking = ("-m", kvsift.babbler, "-f", path, "-n", 1)
    for told in (
        warning_of(path),
        *kvsift.json("ask", *asking, "-q", "Who?")["warnings"],
        kvsift.run("ask", *asking, "-q", "Who?").stderr,
        kvsift.run("chat", *asking, input="Who?\n").stderr,
        kvsift.run("chat", *asking[:2], input=f"/read {path}\n").stderr,
    ):
        assert "has no text on page 2. If that is a scan, run it through OCR" in told


def test_a_scan_with_a_stamp_is_named_but_not_one_that_has_been_through_ocr(tmp_path, picture):
    pdf = FPDF()
    pdf.set_font("helvetica")
    for text, width in [("Page 1", 210), ("Page 2", 210), ("Recognised words. " * 30, 210), ("Beside a logo", 15)]:
        pdf.add_page()
        pdf.image(picture(size=(420, 594)), 0, 0, width)
        pdf.multi_cell(0, text=text)
    pdf.output(tmp_path / "a.pdf")
    assert "has pictures on pages 1-2. " in warning_of(tmp_path / "a.pdf")


def test_headers_and_footers_are_read(kvsift):
    with zipfile.ZipFile(kvsift.data / "header.docx") as docx:
        parts = [docx.read(name).decode() for name in docx.namelist() if re.match(r"word/(head|foot)er\d", name)]
    words = [word for part in parts for word in re.findall(r"<w:t(?: [^>]*)?>([^<]+)", part)]
    assert len(words) >= 2
    assert [word for word in words if word not in read(kvsift.data / "header.docx")] == []


def test_comments_and_text_boxes_are_read_once(office):
    def paragraph(text):
        return f'<w:p><w:r><w:t>{text}</w:t></w:r><w:r><w:t xml:space="preserve"> words</w:t></w:r></w:p>'

    box = f"<w:p><w:r><w:pict><v:shape><v:textbox><w:txbxContent>{paragraph('Boxed')}</w:txbxContent></v:textbox>"
    box += "</v:shape></w:pict></w:r></w:p>"
    comments = f'<w:comments xmlns:w="w"><w:comment>{paragraph("Remarked")}</w:comment></w:comments>'
    changes = {"word/document.xml": lambda xml: xml.replace("<w:body>", "<w:body>" + box)}
    text = read(rezip(office("a.docx", ["Body"]), changes | {"word/comments.xml": lambda _: comments}))
    assert [text.count(words) for words in ("Body", "Boxed words", "Remarked words")] == [1, 1, 1]

    box = "<text:p><draw:frame><draw:text-box><text:p>Boxed<text:s/>words</text:p></draw:text-box></draw:frame>"
    box += "<office:annotation><text:p>Remarked</text:p></office:annotation></text:p>"
    header = (
        "<style:master-page style:name='a'><style:header><text:p>Heading</text:p></style:header></style:master-page>"
    )
    changes = {
        "content.xml": lambda xml: xml.replace("</office:text>", box + "</office:text>"),
        "styles.xml": lambda xml: xml.replace("</office:master-styles>", header + "</office:master-styles>"),
    }
    text = read(rezip(office("a.odt", ["Body"]), changes))
    assert [text.count(words) for words in ("Body", "Boxed words", "Remarked", "Heading")] == [1, 1, 1, 1]


def test_pictures_charts_and_asides_are_named(office):
    assert "has pictures" in warning_of(rezip(office("a.docx", ["Body"]), {"word/media/image1.png": str}))
    assert "has charts" in warning_of(rezip(office("b.docx", ["Body"]), {"word/charts/chart1.xml": str}))
    aside = {"EPUB/content.opf": lambda xml: xml.replace('idref="ch001_xhtml"', 'idref="ch001_xhtml" linear="no"')}
    book = office("a.html", ["Body"])
    book.write_text("<h1>Answers</h1><p>Yes.</p><h1>Questions</h1><p>Is it?</p>")
    subprocess.run(["pandoc", "--quiet", book, "-o", book.with_suffix(".epub")], check=True)
    assert 'not read: "EPUB/text/ch001.xhtml". ' in warning_of(rezip(book.with_suffix(".epub"), aside))


def test_all_the_visible_text_of_a_page_is_read(tmp_path, office):
    shown = ["header", "nav", "main", "aside", "footer", "button", "label", "textarea", "summary", "figcaption"]
    markup = "<p>Skip batch 7.</p>" + "".join(f"<{tag}>In {tag}.</{tag}>" for tag in shown)
    markup += "<svg><text>In svg.</text></svg><script>hidden()</script><style>hidden {}</style>"
    (tmp_path / "a.html").write_text(markup)
    epub = rezip(office("a.epub", ["Body"]), {"EPUB/text/ch001.xhtml": lambda xml: xml.replace("<p>Body</p>", markup)})
    text = read(tmp_path / "a.html")
    assert re.findall(r"In (\w+)\.", text) == [*shown, "svg"]
    assert "Skip batch 7." in text and "hidden" not in text
    assert all(words in read(epub) for words in ("Skip batch 7.", "In main.", "In footer."))
