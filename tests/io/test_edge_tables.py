import gzip
import re
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import convexising as ci
from convexising.models.io import labels

CLEAN = ci.IsingModel.from_edges(3, [(0, 1), (1, 2)], [0.5, -2], [0, 0.001, 0], labels=["Zoë", "1", "2"])


def read(folder, text, name="model.csv", **options):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return ci.read(folder / name, **options)


@pytest.mark.parametrize(
    "text",
    [
        "Zoë,1,0.5\n1,2,-2\n1,1,0.001",
        "\ufeffi,j,J\r\nZoë,1,0.5\r\n1,2,-2.\r\n1,1,1e-3\r\n\r\n",
        "i,j,J\rZoë,1,.5\r1,2,−2\r1,1,+1E-03\r",
        "sep=;\nCouplings, run 4\n\nfrom;to;J\nZoë;1;0,25\n1;Zoë;0,25\n;;\n1;2;-2,000\n1;1;1,0E-03\n",
        "Couplings, run 4\nfrom\tto\tJ\nZoë\t1\t0,5\n1\t2\t-2\n1\t1\t0,001\n",
        "Couplings, run 4\nfrom; to; J\nZoë; 1; 0,5\n1; 2; -2\n1; 1; 0,001\n",
        "Couplings, run 4\nfrom;to;J;Remarks\nZoë;1;0,5;ok\n1;2;-2;ok\n1;1;0,001;ok\n",
        'Couplings, run 4\n"Zoë","1","0,5"\n1,2,-2\n1,1,"0,001"\n',
        "Zoë\t1\t0,5\t\n1\t2\t-2\t\n1\t1\t0,001\t\n",
        "# i j J\n  Zoë   1 \t 0.5 \n  1     2   -2\n# 1 2 7\n#note\n1 1 0.001\n",
        "Zoë , 1 , 0.5\n# 1,2,7\n 1, 2, -2\nZoe\u0308,1,0\n1,1,0.001",
        ",source,target,weight\n0,Zoë,1,0.5\n1,1,2,-2\n2,1,1,0.001\n",
        ",i,j,J,\n,Zoë,1,0.5,\n,1,2,-2,\n,1,1,0.001,\n",
        "weight,source,target\n0.5,Zoë,1\n-2,1,2\n0.001,1,1\n",
        'i,note,j,J\nZoë,"new, unsure",1,0.5\n1,,2,-2\n1,ok,1,0.001\n',
        "J,i,j\n0.5,Zoë,1\n-2,1,2\n0.001,1,1\n",
        "Kopplung,from,to\n0.5,Zoë,1\n-2,1,2\n0.001,1,1\n",
        "I,J,J\nZoë,1,0.5\n1,2,-2\nI,J,J\n1,1,0.001\n",
        "von|nach|Stärke\nZoë|1|0.5\n1|2|-2\n1|1|0.001\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == CLEAN


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("i,j,J\n1,2,0,5\n", "line 2: .*decimal comma"),
        ("1,2,0,5\n2,3,1\n", "line 1: .*decimal comma"),
        ("a,b,O.5\nc,d,1\n", "line 1: 'O.5'"),
        ("a,b,\nb,c,1\n", "line 1: .*2 cells"),
        ("i,j,\nj,k,1\n", "line 1: .*2 cells"),
        ("a,b,x\nb,c,1\n", "line 1"),
        ("a,b,#N/A\nc,d,1\n", "line 1: '#N/A'"),
        ("a,b,1\nb,c,nan\n", "line 2: 'nan'"),
        ("a,b,1\nb,c,1e999\n", "line 2: '1e999'"),
        ("a,b,1\nb,c,1_0\n", "line 2: '1_0'"),
        ("a,b,1\n\nb,c,50%\n", "line 3: '50%'"),
        ("a,b,1\nTotal,,1\n", "line 2"),
        ("a,b,1\n,,1\n", "line 2"),
        ('a,b,"1,234"\n', "line 1: '1,234' may hold"),
        ("a;b;0,5\nb;c;1.234\n", "line 2: '1.234' may hold"),
        ("a;b;1.234,5\n", "line 1"),
        ("a,b,1\n#b,c,1\n", "line 2: .*comment or data"),
        ("i,j,J,h\na,b,1,2\n", "line 2: the column 'h' holds a number"),
        ("i,j,J\n", "no rows"),
        ("0,1,2\n" + "1,2,0.5\n" * 3, "line 1 may be the header"),
        ("1,2,1\n2.0,3,1\n", "'2' and '2.0' may be one spin"),
        ("3 2\n1 2 1\n2 3 1\n", "line 1: .*maxcut"),
        ("just a title\n", "line 1"),
        ("a,b,1\nZoë,b,1\n".encode("cp1252"), "line 2 is not UTF-8"),
        ("a,b,1\n".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_line(tmp_path, text, cause):
    with pytest.raises(ci.InputError, match=f"model.csv: .*{cause}"):
        read(tmp_path, text)


@pytest.mark.parametrize("spoilt", [None, "1,2,1x", ",2,1", "1,2", "1,2,3,4"])
def test_long_tables_get_the_same_care(tmp_path, spoilt):
    lines = ["i,j,J", '"two', 'lines",0,1', *(f"{i},{i + 1},0.5" for i in range(1500))]
    lines[300:300], lines[1100:1100] = ["i,j,J"], ["#x,y,z", ""]
    if spoilt is None:
        assert read(tmp_path, "\n".join(lines)).couplings.tolist() == [1] + [0.5] * 1500
        return
    lines[899] = spoilt
    with pytest.raises(ci.InputError, match="line 900: "):
        read(tmp_path, "\n".join(lines))


def test_labels_are_any_text(tmp_path):
    assert read(tmp_path, 'i,j,J\ni,j,1\n#1,#2,1\nNA,"x, y",1\n').labels == (
        "i",
        "j",
        "#1",
        "#2",
        "NA",
        "x, y",
    )


def test_lookalike_labels_stay_apart_with_a_warning(tmp_path, caplog):
    assert read(tmp_path, "Al,Bob,1\nBOB,Cy,1\n").n == 4
    assert "'Bob' and 'BOB'" in caplog.text


def test_evidence_names_numbers_by_label_and_text_by_position(tmp_path):
    (tmp_path / "e").write_text("1 1 0")
    assert read(tmp_path, "1,2,1\n", evidence=tmp_path / "e").fixed.tolist() == [-1, 0]
    assert read(tmp_path, "a,b,1\n", evidence=tmp_path / "e").fixed.tolist() == [0, -1]


@pytest.mark.parametrize(
    "text",
    [
        "0,0.5,0.3\n0.5,0,0.8\n0.3,0.8,0\n",
        "Couplings\n0;1;1\n\n1;0;1\n1;1;0\n",
        "0 0.5 0.3\n0 0 0.8\n0 0 0\n",
        "a,b,c\n0,1,2\n1,0,3\n2,3,0\n",
        ",a,b\na,0,1\nb,1,0\n",
        ",0,1,2\n0,0,1,2\n1,1,0,3\n2,2,3,0\n",
        "\n".join(",".join(str(abs(i - j)) for j in range(20)) for i in range(20)),
    ],
)
def test_a_coupling_matrix_is_not_taken_for_a_table(tmp_path, text):
    with pytest.raises(ci.InputError, match="coupling matrix"):
        read(tmp_path, text)


def test_a_header_settles_a_table_that_looks_like_a_matrix(tmp_path):
    assert read(tmp_path, "i,j,J\n0,1,1\n1,0,2\n1,2,0\n").couplings.tolist() == [3, 0]


def test_a_workbook_is_named(tmp_path):
    with pytest.raises(ci.InputError, match="export the sheet as CSV"):
        read(tmp_path, b"PK\x03\x04\x14\x00\xff", "model.xlsx")


@given(st.lists(st.text("abé", min_size=1, max_size=20), min_size=1), st.booleans(), st.randoms())
def test_cells_name_the_same_spin_just_if_they_are_equal(names, with_collisions, random):
    cells = [random.choice(["", "a" * 8, "b" * 8]) + random.choice(names) for _ in range(100)]
    mixer = np.uint64(0) if with_collisions else labels._MIXER
    with patch.multiple(labels, _MIXER=mixer, _PIECE_BYTES=random.choice([1, 100, 10**6])):
        found, spins = labels.spins_named(bytearray("".join(f"{cell}\0" for cell in cells).encode()))
    assert found == list(dict.fromkeys(cells))
    assert [found[spin] for spin in spins] == cells


@pytest.mark.parametrize(
    "text",
    [
        'Zoë,1\n"user 5, NY",-1\n',
        'Seen in May\n\nwho,spin\nZoë,1\n"user 5, NY",-1',
        "\ufeffname;spin\r\nuser 5, NY;−1,0\r\n\r\nZoë;+1\r\n",
    ],
)
def test_a_table_of_evidence_names_spins_by_label(tmp_path, text):
    (tmp_path / "seen.csv").write_bytes(text.encode())
    model = read(tmp_path, 'a,Zoë,1\na,"user 5, NY",2\n', evidence=tmp_path / "seen.csv")
    assert model.fixed.tolist() == [0, 1, -1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,0\n", "line 1: .* −1 or \\+1"),
        ("a,up\nb,1\n", "line 1"),
        ("b,1\nc,up\n", "line 2"),
        ("c,1\n", "no variable c"),
        ("", "no rows"),
        ("a,1\na,-1\n", "two different states"),
    ],
)
def test_a_bad_table_of_evidence_is_refused(tmp_path, text, cause):
    (tmp_path / "seen.csv").write_text(text)
    with pytest.raises(ci.InputError, match=f"seen.csv: .*{cause}"):
        read(tmp_path, "a,b,1\n", evidence=tmp_path / "seen.csv")


@pytest.mark.parametrize("spelling", ["%.18e", "%.1f"])
def test_evidence_goes_by_label_when_whole_numbers_are_saved_as_floats(tmp_path, spelling):
    np.savetxt(tmp_path / "model.txt", [[1, 2, 0.5], [2, 3, -0.5]], fmt=spelling)
    (tmp_path / "seen.evid").write_text("1 1 0")
    assert ci.read(tmp_path / "model.txt", tmp_path / "seen.evid").fixed.tolist() == [-1, 0, 0]


@pytest.mark.parametrize("header", ["", "i,j,J\n"])
def test_a_table_with_every_pair_both_ways_is_refused(tmp_path, header):
    rows = f"{header}a,c,0\na,b,1\nb,c,2\nb,a,1\na,a,5\n"
    for last in ("c,b,2", "c,b,2.0000000000000004"):
        with pytest.raises(ci.InputError, match=r"both ways.*one row for each pair"):
            read(tmp_path, rows + last)
    assert read(tmp_path, rows + "c,b,3").couplings.tolist() == [0, 2, 5]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("Lattice size 4\n1 2 0.5\n2 3 1\n", 1),
        ("Lattice size 4\nLattice seed 7\n1 2 0.5\n", 1),
        ("Lattice size 4\na b 0.5\n", 1),
        ("Lattice size 4\ni j J\na b 0.5\n", 1),
        ("Glass, run, 4\na,b,0.5\nb,c,1\n", 1),
        ("Run 3 2024\n1 2 0.5\n2 3 1\n", 1),
        ("1 2 0.5\n2 3 1\nground energy -1.5\n", 3),
        ("0,1,2\n0,1,-1\n1,2,1\n2,3,1\n", 1),
        ("4 4 3\n2 1 0.5\n3 2 1\n4 3 1\n", 1),
        ("5\n1 2 0.5\n", 1),
        ("spins 5\n1 2 0.5\n", 1),
    ],
)
def test_a_line_that_may_be_a_title_is_refused_until_it_is_a_comment(tmp_path, text, line):
    with pytest.raises(ci.InputError, match=f"line {line}"):
        read(tmp_path, text)
    marked = re.sub(r"(?m)^(?=Lat|Gla|Run|gro|spi|0,1,2|4 4|5$)", "# ", text)
    assert read(tmp_path, marked).m == len(re.findall(r"(?m)^[^#i]", marked))


def test_r_s_row_names_are_passed_over_and_a_fourth_number_is_not(tmp_path):
    rows = '"from" "to" "weight"\n"1" "Zoë" 1 0.5\n"4" "1" 2 -2\n"5" "1" 1 1e-03\n'
    assert read(tmp_path, rows) == CLEAN
    with pytest.raises(ci.InputError, match="4 cells"):
        read(tmp_path, "i j J\n1 2 0.5 0.1\n2 3 0.5 0.1\n")


def test_a_header_may_put_the_spin_before_the_label_in_evidence(tmp_path):
    (tmp_path / "seen.csv").write_text("spin,label\n1,-1\n")
    assert read(tmp_path, "1,-1,1\n", evidence=tmp_path / "seen.csv").fixed.tolist() == [0, 1]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_text_is_decoded_across_the_pieces_in_which_it_is_read(tmp_path, monkeypatch, pack):
    monkeypatch.setattr("convexising.models.io.streams._READ_BYTES", 5)
    rows = "\ufeffZoë,一二,1\r\n一二,ééé,2\r\n".encode()
    assert read(tmp_path, pack(rows)).labels == ("Zoë", "一二", "ééé")
    with pytest.raises(ci.InputError, match="line 3 is not UTF-8"):
        read(tmp_path, pack(rows + b"a,\xff,1\n"))
