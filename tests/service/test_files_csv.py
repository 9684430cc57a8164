"""Tables as people save them: the clean file's tensor, or a message with the line and the cause."""

import csv
import io

import numpy as np
import pytest

from tensor_files import DTYPES, any_bits, assert_same, assert_says

TABLE = np.float32([[1.5, -2.25, 1234.5], [4, 0.125, 6]])
CLEAN = "1.5,-2.25,1234.5\n4,0.125,6\n"
FIRST, SECOND = CLEAN.splitlines()
GERMAN = "1,5;-2,25;1234,5\n4;0,125;6\n"
NAN = np.nan

# The contents, and the note that they call for.
SAME = {
    "clean": (CLEAN, ""),
    "no last line end": (CLEAN.strip(), ""),
    "byte order mark": (CLEAN.encode("utf-8-sig"), ""),
    "two files joined": ((FIRST + "\n").encode("utf-8-sig") + SECOND.encode("utf-8-sig"), ""),
    "Excel's Unicode text": (CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"), ""),
    "UTF-16 big-endian": (("\ufeff" + CLEAN).encode("utf-16-be"), ""),
    "UTF-16 unmarked": (CLEAN.encode("utf-16-le"), ""),
    "UTF-32": (CLEAN.encode("utf-32"), ""),
    "CR": (CLEAN.replace("\n", "\r"), ""),
    "CR CR LF": (CLEAN.replace("\n", "\r\r\n"), ""),
    "semicolons": (CLEAN.replace(",", ";"), ""),
    "bars": (CLEAN.replace(",", " | "), ""),
    "padded commas": (CLEAN.replace(",", " ,\t"), ""),
    "aligned": ("  1.5  -2.25 1234.5 \n    4\t0.125      6\n", ""),
    "quotes": ('"1.5","-2.25", "1234.5" \n"4","0.125","6"\n', ""),
    "other spellings": ("+1.50,-225e-2,1.2345D+03\n4.,.125,06\n", ""),
    "typography": ("1.5\u00a0,\u22122.25,1234.5\n\uff14,\uff10\uff0e125,\u202f6\n", ""),
    "blank lines at the end": (CLEAN + "\n \n", ""),
    "decimal commas": (GERMAN, 'line 1, column 1: "1,5" is read with a decimal comma'),
    "decimal commas, tabs": (GERMAN.replace(";", "\t"), "decimal comma"),
    "decimal commas, spaces": (GERMAN.replace(";", " "), "decimal comma"),
    "decimal commas, quotes": ('"1,5","-2,25","1234,5"\n4,"0,125",6\n', "decimal comma"),
    "thousands by commas": (CLEAN.replace("1234.5", '"1,234.5"'), '"1,234.5" is read as one'),
    "thousands by points": (GERMAN.replace("1234", "1.234"), "thousands"),
    "thousands by spaces": (GERMAN.replace("1234", "1 234"), "thousands"),
    "thousands, Swiss": (CLEAN.replace("1234", "1'234"), "thousands"),
    "Windows-1252": (
        ("Höhe;Maß;€\n" + GERMAN.replace("1234", "1\u00a0234")).encode("cp1252"),
        r'line 1: skipped "H\xf6he',
    ),
    "header": ("a,b,c\n" + CLEAN, 'line 1: skipped "a,b,c"'),
    "header of failures' names": ("error,timeout,failed\n" + CLEAN, "line 1: skipped"),
    "header with digits": ("x1,2nd,f10\n" + CLEAN, "line 1: skipped"),
    "header over two lines": ('"a\n(m)","b ""x""",c\n' + CLEAN, "line 1: skipped"),
    "header with units": ("[mm],[kg],[s]\n" + CLEAN, "line 1: skipped"),
    "title and header": ("2024 results, all\n\na,b,c\n" + CLEAN, "line 1: skipped...line 3: skip"),
    "padded title": ("Run 7,,\n,,\na,b,c\n" + CLEAN, "line 1: skipped...line 3: skipped"),
    "long preamble": ("Some words\n" * 9 + CLEAN, "skipped lines 1 to 9"),
    "sep=": ("sep=;\n" + GERMAN, "line 1: skipped sep="),
    "comments": (
        f'# a "b\n{FIRST}\n# 1,2,3\n{SECOND}\n#\n',
        "line 1: skipped a comment, and 2 more",
    ),
    "blank line": (f"{FIRST}\n\n{SECOND}\n", "line 2: skipped a blank line"),
    "trailing delimiters": (CLEAN.replace("\n", ",\n"), "empty cells after column 3"),
    "empty rows at the end": (
        CLEAN + ",,\n,,\n",
        "line 3: skipped a row of empty cells, and 1 more",
    ),
    "table from B2": (f",,,\n,a,b,c\n,{FIRST}\n,{SECOND}\n", "empty cells before column 2"),
    "pandas": (f",a,b,c\n0,{FIRST}\n1,{SECOND}\n", "skipped column 1...index"),
    "pandas, unnamed": (f",0,1,2\n0,{FIRST}\n1,{SECOND}\n", "line 1: skipped...column 1"),
    "R": (f'"","a","b","c"\n"one",{FIRST}\n"two",{SECOND}\n', "skipped column 1"),
}

# The contents, the message, and flags that settle it with the array that they give.
ASKED = {
    "typo in the first row": ("1.5,2.O\n3,4\n", 'line 1, column 2: "2.O" is not a number'),
    "typo in a lone column": ("O.5\n1\n2\n", 'line 1, column 1: "O.5" is not a number'),
    "unit in a lone column": ("3kg\n1\n2\n", 'line 1, column 1: "3kg" is not a number'),
    "price in a lone column": ("€3\n1\n2\n", "line 1, column 1:...is not a number"),
    "remark in a lone column": ("v\nabout 3\n1\n", 'line 2: "about 3" is not a number'),
    "error in the first row": ("#DIV/0!\n1\n", "line 1,...missing", "--missing 0", [0, 1]),
    "dashes in the first row": (
        "a,b\n\u2014,n.a.\n3,4\n",
        "line 2, column 1:...missing",
        "--missing 0",
        [[0, 0], [3, 4]],
    ),
    "failures in the first row": ("a,b\nERR,ERR\n3,4\n", 'line 2: "ERR,ERR" may be a row'),
    "a name below a title": ("Run\nerror\n3\n", "line 2:...--skip-rows 2", "--skip-rows 2", [3]),
    "rows in quotes": (
        '"a,b"\n"1,2"\n"3,4"\n',
        "line 2:...whole row",
        "--decimal ,",
        np.float32([1.2, 3.4]),
    ),
    "labels at the end": ("a,kind\n1,cat\n", 'line 2, column 2: "cat"...only leading columns'),
    "not a comment": ("1,2\n#N/A,4\n", "line 2,...missing", "--missing -1", [[1, 2], [-1, 4]]),
    "numbers in the header": (
        "id,1\n5,6.5\n",
        "line 1,...--skip-rows 1",
        "--skip-rows 1",
        [[5, 6.5]],
    ),
    "year for a title": ("2024\n1,2,3\n", "line 2 has 3 cells...--skip-rows 1"),
    "pandas without an index": (
        "0,1\n0.5,1.5\n",
        "line 1:...pandas...--skip-rows 1...--skip-rows 0",
        "--skip-rows 0",
        [[0, 1], [0.5, 1.5]],
    ),
    "quoted years": ('"2019","2020"\n1,2\n', "line 1:...may be a header"),
    "shuffled index": (",a\n7,1.5\n3,2\n", "line 1:...index", "--skip-columns 1", [1.5, 2]),
    "R's short header": (
        '"a" "b"\n"1" 5 6\n"2" 7 8\n',
        "line 1 names 2 columns...--skip-columns 1",
    ),
    "labels": (
        "cat,1,2\ndog,3,4\n",
        '"cat"...--skip-columns 1',
        "--skip-columns 1",
        [[1, 2], [3, 4]],
    ),
    "bare decimal commas": ("a,b\n1,5,2,5\n", "line 1 names 2 columns, but line 2 has 4"),
    "lone column under a name": (
        "v\n1,5\n2,5\n",
        "line 2:...--decimal ,",
        "--decimal ,",
        [1.5, 2.5],
    ),
    "lone column, some whole": ("2\n1,5\n", 'line 2: "1,5" may be one', "--decimal ,", [2, 1.5]),
    "lone column with zeros": ("1,5\n2,05\n", "line 2:", "--delimiter ,", [[1, 5], [2, 5]]),
    "lone column of thousands": ("950\n1 200\n", "line 2:", "--thousands space", [950, 1200]),
    "comma before three digits": (
        "1,234;5\n",
        "column 1...--thousands ,",
        "--thousands ,",
        [[1234, 5]],
    ),
    "point before three digits": (
        "1.234;5\n",
        "column 1...--decimal .",
        "--thousands .",
        [[1234, 5]],
    ),
    "points below integers": ("1\t950\n2\t1.200\n", 'line 2, column 2: "1.200" may have'),
    "a point among commas": ("1,5;1.234\n", "column 2:...--thousands ."),
    "both marks": ("1,5;2\n3.5;4\n", "line 2, column 1:...point...line 1, column 1:...comma"),
    "wrong groups": ('"12,34.5",1\n', "line 1, column 1:...is not a number"),
    "forgotten comma": ("1,2,3\n4,5 678,9\n", 'line 2, column 2: "5 678" is not a number'),
    "empty cell": ("1,2\n,4\n", "line 2, column 1 is empty", "--missing nan", [[1, 2], [NAN, 4]]),
    "empty cells between tabs": ("1\t\t2\n3\t4\t\n", "line 1, column 2 is empty"),
    "empty last column": ("a,b\n1,\n2,\n", "line 2, column 2 is empty"),
    "empty row": (
        "1,2.5\n,\n3,4\n",
        "line 2 has only empty",
        "--missing 0",
        [[1, 2.5], [0, 0], [3, 4]],
    ),
    "empty first row": ("a,b\n,\n3,4\n", "line 2 has only empty", "--missing skip", [[3, 4]]),
    "gap in a lone column": ("1\n\n3\n", "line 2 is blank", "--missing nan", [1, NAN, 3]),
    "pandas' gap": ('""\n1\n""\n', "line 1, column 1 is empty", "--missing skip", [1]),
    "short row": ("1,2,3\r\n4,5,6\r\n7,8", "line 3 has 2 cells, but line 1 has 3"),
    "long row": ("1,2,3\r4,5,6,7,8\r", "line 2 has 5 cells, but line 1 has 3"),
    "long row far down": ("1,2.5,\n" * 500 + "1,2,3\n", "line 501 has 3 cells"),
    "footer": ("a,b\n1,2\n3,4\nTotal,6\n", 'line 4, column 1: "Total" is not a number'),
    "second header": ("a,b\n1,2\na,b\n3,4\n", 'line 3, column 1: "a" is not a number'),
    "open quote": ('1,2\n"3,4\n5,6\n', "line 2: a quote is opened and not closed"),
    "text after a quote": ('7,8\n"1"2,3\n', "line 2, column 1:...is not a number"),
    "percent": ("1,2\n3,4%\n", 'line 2, column 2: "4%" is not a number'),
    "colons": ("1:2\n3:4\n", '"1:2" is not a number', "--delimiter :", [[1, 2], [3, 4]]),
    "only a header": ("a,b\n", "no number was found up to line 1"),
    "empty": ("", "it is empty"),
    "half a character": ("1\n2\n".encode("utf-16") + b"3", "line 3 is not valid UTF-16"),
    "beyond 64 bits": (f"1\n{2**64}\n", "line 2,...64 bits", "--dtype float64", [1, 2.0**64]),
    "both ends of 64 bits": (f"-1\n{2**63}\n", "line 2,...int64...line 1,...uint64"),
    "beyond float32": ("1\n1e39\n", "line 2,...too large", "--dtype float64", [1, 1e39]),
}


@pytest.mark.parametrize("case", SAME)
def test_gives_the_clean_tensor(files, case):
    contents, note = SAME[case]
    assert_same(files.read("t.csv", contents), TABLE)
    assert_says(files.notes, note)
    assert bool(files.notes) == bool(note), files.notes


@pytest.mark.parametrize("case", ASKED)
def test_names_the_line_and_the_cause(files, case):
    contents, message, *settled = ASKED[case]
    assert_says(files.refusal("t.csv", contents), "t.csv: ..." + message)
    if settled:
        flags, expected = settled
        np.testing.assert_array_equal(files.read("t.csv", None, *flags.split()), expected)


@pytest.mark.parametrize(
    ("contents", "expected", "note"),
    [
        ("1,5\n2,5\n", np.int64([[1, 5], [2, 5]]), "line 1:...2 columns...--decimal ,"),
        ("0,1,2\n3,4,5\n", np.int64([[0, 1, 2], [3, 4, 5]]), "line 1:...read as data"),
        ("2025,2026\n0.5,1.5\n", np.float32([[2025, 2026], [0.5, 1.5]]), "line 1:...as data"),
        ("3,1,4\n", np.int64([[3, 1, 4]]), ""),
        ("0\n1\n2\n", np.int64([0, 1, 2]), ""),
        ("\uff13\n1\n", np.int64([3, 1]), ""),
        ('Title\n""\nv\n1\n', np.int64([1]), "line 3: skipped"),
        ("1.125\t2.375\n", np.float32([[1.125, 2.375]]), ""),
        ("TRUE,false\n", np.array([[True, False]]), ""),
        ("True,2.5\n", np.float32([[1, 2.5]]), "true is read as 1"),
        ("nan,-inf,-0\n", np.float32([[NAN, -np.inf, -0.0]]), ""),
        (f"{2**53 + 1}\n{-(2**63)}\n", np.int64([2**53 + 1, -(2**63)]), ""),
        (f"{2**64 - 1}\n", np.uint64([2**64 - 1]), ""),
        ("0.5\n16777217\n", np.float32([0.5, 16777216]), "line 2,...rounded...--dtype float64"),
        ("0.1\n1e-60\n", np.float32([0.1, 0]), "line 2,...rounded"),
    ],
)
def test_finds_the_dtype_and_the_shape(files, contents, expected, note):
    assert_same(files.read("t.csv", contents), expected)
    assert_says(files.notes, note)
    assert bool(files.notes) == bool(note), files.notes


@pytest.mark.parametrize(
    ("text", "dtype", "cause"),
    [
        ("256", "uint8", "from 0 to 255"),
        ("-129", "int8", "from -128 to 127"),
        ("1.0000000000000000001", "int32", "whole numbers"),
        ("nan", "int64", "whole numbers"),
        ("2", "bool", "true, false, 0 or 1"),
        ("70000", "float16", "too large for float16"),
        ("1e999", "float64", "too large for float64"),
        ("1.23457E+15", "int64", "may have lost digits"),
    ],
)
def test_refuses_what_the_dtype_cannot_hold(files, text, dtype, cause):
    message = files.refusal("t.csv", f"1\n{text}\n", "--dtype", dtype)
    assert_says(message, f'line 2, column 1: "{text}"...{cause}')


def test_integers_are_exact_however_they_are_written(files):
    text = f"{2**53 + 1}.0\n9.007199254740993e15\n1e3\n"
    assert_same(files.read("t.csv", text, "--dtype", "int64"), np.int64([2**53 + 1] * 2 + [1000]))


def test_reads_what_numpy_saves(files, rng):
    table = any_bits(rng, np.dtype("float32"), (300, 40))
    np.savetxt(files.folder / "t.txt", table, header="a b\nc", footer="end")
    assert_same(files.read("t.txt"), table)
    assert "rounded" not in files.notes


def test_reads_rows_longer_than_its_buffers(files, rng):
    table = rng.integers(-999, 999, (3, 30000))
    text = io.StringIO()
    csv.writer(text, delimiter=";").writerows([[f"😀{i}" for i in table[0]], *table])
    assert_same(files.read("t.csv", text.getvalue().encode("utf-16")), table)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_what_it_writes_reads_back_the_same(files, rng, dtype):
    table = any_bits(rng, dtype, (50, 7))
    with files.write("t.csv", table).open(newline="") as file:
        parse = {"b": "true".__eq__, "i": int, "u": int}.get(dtype.kind, float)
        assert_same(np.array([list(map(parse, row)) for row in csv.reader(file)], dtype), table)
    assert_same(files.read("t.csv", None, "--dtype", dtype.name), table)


def test_writes_the_shortest_numbers(files):
    table = np.float32([[0.1, 1, -0.0], [1e30, NAN, -np.inf]])
    assert files.write("t.tsv", table).read_text() == "0.1\t1.0\t-0.0\n1e+30\tNaN\t-Infinity\n"
    assert files.write("t.csv", np.int8([3, -1])).read_text() == "3\n-1\n"
