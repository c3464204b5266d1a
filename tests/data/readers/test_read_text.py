"""Text tables and matrices, in the formats that spreadsheets and instruments export."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinn_runner.config.schema import AxisRanges, DataConfig
from pinn_runner.data.readers import read_dataset, text, text_layout, variable
from pinn_runner.errors import InputError
from pinn_runner.numerics.grids import build_grid_points

GRID = {"x": np.array([-1.5, 0.0, 2.25]), "t": np.array([0.0, 0.5])}
POINTS = build_grid_points(GRID)
U = np.array([1.5 + 2j, -0.5 + 0.25j, 3 - 1j, 0.125j, -2 - 2.5j, 4 + 1j])
quick_settings = settings(derandomize=True, max_examples=40, deadline=None, database=None)


def format_rows(*columns, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in zip(*POINTS.T, *columns, strict=True))


BODY = format_rows(U.real, U.imag)
CLEAN = "x,t,re,im\n" + BODY
MATRIX = "".join(",".join(f"{i + 0.5}+{j}i" for j in range(6)) + "\n" for i in range(3))


@pytest.fixture(scope="module")
def read_data(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "data.csv"

    def read_data(content, required_axes=("x", "t"), **config):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_dataset(DataConfig(str(path), **config), required_axes)

    return read_data


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces and decimal commas": CLEAN.replace(",", "  ").replace(".", ","),
    "quoted decimal commas": '"' + CLEAN.replace(",", '","').replace(".", ",").replace("\n", '"\n"')[:-1],
    "tabs": CLEAN.replace(",", "\t"),
    "padded": CLEAN.replace(",", " , "),
    "titles": "Field u against x and t\nRun 5 of 7\n256 201\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "comments and a footer": CLEAN.replace("\n0.0", "\n# t = 0.5, next\n0.0") + "End of data\n",
    "trailing separators": "x,t,re,im\n" + BODY.replace("\n", ",\n"),
    "savetxt": "# x, t, re, im\n" + format_rows(U.real, U.imag, separator=" "),
    "units in names": "X (mm)  Z (m)  Re(u)  Im(u)\n" + format_rows(U.real, U.imag, separator=" "),
    "other columns": "x,time,psi_real,psi_imag,V_re,re_err,note\n"
    + format_rows(U.real, U.imag, U.imag, U.imag, "abcdef"),
    "constant y": "x,t,re,im,y\n" + format_rows(U.real, U.imag, [1] * 6),
    "python complex": "x,t,u\n" + format_rows(U),
    "matlab complex": "x,t,u\n" + format_rows([f"{u.real} {u.imag:+}i" for u in U]),
    "radians": "x,t,|u|,phase\n" + format_rows(abs(U), np.angle(U)),
    "degrees": "x,t,amplitude,Phase (°)\n" + format_rows(abs(U), np.angle(U, deg=True)),
    "units row": "x,t,amplitude,phase\nmm,s,-,deg\n" + format_rows(abs(U), np.angle(U, deg=True)),
    "utf-16": CLEAN.encode("utf-16"),
    "windows code page": ("x (µm),t,amplitude,phase (°)\n" + format_rows(abs(U), np.angle(U, deg=True))).encode(
        "cp1252"
    ),
    "repeated headers": "x,t,re,im,ch2\n"
    + format_rows(U.real, U.imag, U.real).replace("\n", "\n" + 2 * "x,t,re,im,ch2\n"),
    "typeset minus": CLEAN.replace("x", "x (µm)").replace("-", "−"),
    "fortran complex": "x t u\n" + format_rows([f"( {u.real:.3E},{u.imag:.3E})" for u in U], separator=" "),
    "r row names": '"x" "t" "re" "im"\n' + "".join(f'"7" {row}\n' for row in BODY.replace(",", " ").splitlines()),
    "comsol": "% Nodes: 6\n% x   y   real(ewfd.Ez) (V/m)   imag(ewfd.Ez) (V/m)\n" + BODY.replace(",", "   "),
    "origin": "x\tt\tre\tim\nmm\ts\t1\t1\n\t\tscan 12\tscan 12\n" + BODY.replace(",", "\t"),
    "a note of two lines": "x,t,re,im,note\n" + format_rows(U.real, U.imag, ['"first\nsecond"'] * 6),
    "intensity and phase": "x,t,|u|^2,phase\n" + format_rows(abs(U) ** 2, np.angle(U)),
}


@pytest.mark.parametrize("variant", SAME_AS_CLEAN)
def test_variant_equals_clean_table(read_data, variant):
    result = read_data(SAME_AS_CLEAN[variant])
    assert "; 0 dropped" in result.description and result.dataset.grid is not None
    np.testing.assert_array_equal(result.dataset.points, POINTS)
    np.testing.assert_allclose(result.dataset.values, U, atol=1e-14)


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ("a,b,c,d\n" + BODY, {"x": "a", "t": "B", "re": "c", "im": "d"}),
        (BODY, {"x": "1", "t": "2", "re": "3", "im": "4"}),
        ("t,z,re,im\n" + BODY, {"x": "t"}),
        ("x,t,amp,phase\n" + format_rows(abs(U), np.angle(U, deg=True)), {"phase_deg": "phase"}),
    ],
)
def test_keys_name_columns(read_data, content, keys):
    dataset = read_data(content, keys=keys).dataset
    np.testing.assert_array_equal(dataset.points, POINTS)
    np.testing.assert_allclose(dataset.values, U, atol=1e-14)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("x,t,re,im\n", "no rows of numbers"),
        (BODY, "no header"),
        ("x,t,u\n" + format_rows(U.real), "is real"),
        ("pos,t,re,im\n" + BODY, "no coordinate x.*'pos'"),
        ("x,t,re,im,y\n" + format_rows(U.real, U.imag, U.real), "'y'.* is a coordinate too"),
        ("x,t,amp,phase\n" + format_rows(abs(U), np.angle(U, deg=True)), "degrees or in unwrapped radians"),
        (CLEAN + "1,2,oops,4\n", "line 8, column 're': 'oops'"),
        ("x,t,re,im\noops,1,1,1\n" + BODY, "line 2, column 'x'"),
        ("x,t,u\n" + format_rows(U) + "1,2,i\n", "line 8, column 'u': 'i'"),
        (MATRIX + "1,2,(3),4,5,6\n", "line 4, column 3"),
        (MATRIX + "1,2,3\n", "line 4 has 3 values"),
        (CLEAN + "1,2,(3),4\n", "line 8"),
        (CLEAN + "#DIV/0!,2,3,4\n", "line 8, column 'x'"),
        (CLEAN + '"1,234",2,3,4\n', "decimal mark"),
        ("x\tt\tintensity\n0\t0\t900\n1\t1\t1,000\n", "line 3: '1,000' is ambiguous"),
        ('x,t,intensity\n0,0,900\n1,1,"1,000"\n', "line 3: '1,000' is ambiguous"),
        ("x;t;intensity\n0;0;900\n1;1;1.000\n", "line 3: '1.000' is ambiguous"),
        (CLEAN.encode() + b"# \x81\n", "not text in UTF-8"),
        (CLEAN + "1,2,3\n", "line 8 has 3 values"),
        (CLEAN + "1,2,3,4,5\n", "line 8 has 5 values"),
        ("shot,x,t,re,im\na,0,0,1,1\nb,1,1,1,1\nTotal,1,1,2,2\n", "line 4 is a row of totals"),
        ("x,t,re,im\n0,1,1,1\n1,1,2,2\n", "t must vary"),
        (MATRIX + ",,,,,\n" + MATRIX, "line 4 is an empty row"),
        ("0,1,2,3,4,5\n" + MATRIX, "first row appears to contain coordinates"),
        (",1,2,3,4,5\n" + MATRIX, "first row appears to contain coordinates"),
        (
            "".join(f"{x},{line}\n" for x, line in enumerate(2 * MATRIX.split())),
            "first column appears to contain coordinates",
        ),
        (MATRIX, r"data.axes=\[x,t\] or data.axes=\[t,x\].*data.extent.x=.*data.extent.t="),
    ],
)
def test_errors_name_the_cause(read_data, content, message):
    with pytest.raises(InputError, match=message):
        read_data(content)


@pytest.mark.parametrize("marker", ["", "NaN", "n/a", "inf"])
def test_missing_samples_are_dropped_from_the_grid(read_data, marker):
    result = read_data(CLEAN.replace("3.0,", f"{marker},"))
    assert "; 1 dropped" in result.description
    np.testing.assert_array_equal(result.dataset.values, np.delete(U, 2))
    np.testing.assert_array_equal(result.dataset.grid["x"], GRID["x"])


@pytest.mark.parametrize("body", ["0,5;0;900\n1;1;1,125\n", "0;0;900.000\n100;1;1.125\n"])
def test_three_decimals_are_not_digit_grouping(read_data, body):
    assert read_data("x;t;intensity\n" + body).dataset.values.tolist() == [900, 1.125]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("content", ["", "°", "µm", "# café – “scan” ±5 %\n" + 500 * BODY], ids=len)
def test_decoding_inverts_encoding(content, encoding):
    assert variable.decode_text(content.encode(encoding)) == content


def test_repeated_measurements_are_kept_as_scattered(read_data):
    dataset = read_data(CLEAN + CLEAN).dataset
    assert dataset.grid is None and len(dataset) == 12


def test_rounding_does_not_split_a_grid_coordinate(read_data):
    dataset = read_data(f"x,t,u\n0,0,1j\n0,0.3,1j\n1,0,1j\n1,{0.1 + 0.2},1j\n").dataset
    assert len(dataset.grid["t"]) == 2


def test_matrix_uses_indices_or_configured_axes(read_data):
    pixels = read_data("Camera frame\n" + MATRIX, None).dataset
    assert pixels.domain == {"x": (0, 2), "y": (0, 5)}
    configured = read_data(MATRIX, axes=["t", "x"], extent=AxisRanges(x=[-1, 1], t=[0, 4])).dataset
    assert configured.domain == {"x": (-1, 1), "t": (0, 4)}
    np.testing.assert_array_equal(configured.values.reshape(6, 3).T, pixels.values.reshape(3, 6))


def test_line_numbers_are_correct_beyond_the_head(read_data):
    repeats = 2 * text.HEAD_CHARACTERS // len(BODY)
    with pytest.raises(InputError, match=f"line {6 * repeats + 2},"):
        read_data("x,t,re,im\n" + BODY * repeats + "1,2,3,oops\n")


def test_size_limit(read_data, monkeypatch):
    monkeypatch.setattr(variable, "MAX_SAMPLES", 5)
    with pytest.raises(InputError, match="over the limit"):
        read_data(CLEAN)


@quick_settings
@given(st.integers(0, 2**32 - 1), st.sampled_from([3, 10**6]))
def test_row_order_is_irrelevant_and_precision_is_preserved(read_data, seed, values_per_axis):
    rng = np.random.default_rng(seed)
    table = np.c_[rng.integers(values_per_axis, size=(8, 2)) / 7, rng.normal(size=(8, 2)) * 1e-19]
    table[:2, :2] = [[0, 0], [1, 1]]
    expected = np.array(sorted(table.tolist()))
    dataset = read_data("x,t,re,im\n" + "".join(",".join(map(str, row)) + "\n" for row in rng.permutation(table)))
    np.testing.assert_array_equal(dataset.dataset.points, expected[:, :2])
    np.testing.assert_array_equal(dataset.dataset.values, expected[:, 2] + 1j * expected[:, 3])


CELLS = ["1", "-2.5", "3e-2", "1+2i", "(1-2j)", "", "nan", "n/a", '"7"', "1d3", "0.1234567890123456789"]


@quick_settings
@given(st.lists(st.sampled_from(CELLS), min_size=6, max_size=6), st.sampled_from(",;\t|"))
def test_columns_match_per_cell_parsing(tmp_path_factory, cells, separator):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    path.write_text(separator.join("xtu") + "\n" + format_rows(cells, separator=separator))
    expected = [text_layout.parse_number(cell.strip('"')) for cell in cells]
    np.testing.assert_array_equal(list(text.read_text(path, DataConfig()))[2].values, expected)


@quick_settings
@given(
    st.lists(st.sampled_from(CELLS[:5] + CELLS[-3:]), min_size=2, max_size=2), st.sampled_from(";\t| "), st.booleans()
)
def test_matrices_match_per_cell_parsing(tmp_path_factory, cells, separator, has_commas):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    cells = [*cells, "1.5", "1.5-2.5i", "1.5", "1.5"]
    path.write_text(3 * (separator.join(cells).replace(".", "," if has_commas else ".") + "\n"))
    (matrix,) = text.read_text(path, DataConfig())
    np.testing.assert_array_equal(matrix.values, 3 * [[text_layout.parse_number(cell.strip('"')) for cell in cells]])
