from osnip_bench._internal.printable import printable


def test_characters_that_steer_a_terminal_are_escaped():
    assert printable("\x1b[2J\r\n\u202e\ud800") == r"\x1b[2J\r\n\u202e\ud800"


def test_text_and_kept_characters_stay():
    assert printable("Zoë 好 🙂\n\t", keep="\n") == "Zoë 好 🙂\n\\t"
