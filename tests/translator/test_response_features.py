import pytest

from driftprint.translator.response_features import count_sentences, extract_answer_features


@pytest.mark.parametrize(
    ("text", "expected_count"),
    [
        ("", 0),
        ("Yes", 1),
        ("One. Two. [DONE]", 2),
        ("One. Two.\nEND_OF_ANSWER", 2),
        ("One. Two. 🙂", 2),
        ("Dr. Lee, e.g. at 5 p.m. on Monday, came.", 1),
        ("1. Look.\n2. Save.", 2),
        ('He said "Stop." Then left.', 2),
        ("Wait... what?!", 1),
        ("It costs 3.50 at example.com.\n---\nGood.", 2),
        ("No. It is No. 5.", 2),
        ("好。完了。", 2),
    ],
)
def test_count_sentences_ignores_abbreviations_and_sign_offs(text, expected_count):
    assert count_sentences(text) == expected_count


@pytest.mark.parametrize(
    ("text", "expected_format"),
    [('{"a": 1}', "json"), ("Done.", "text"), ("Steps:\n- a\n- b", "list"), ("Run:\n```sh\nls\n```", "code")],
)
def test_format_is_detected(text, expected_format):
    assert extract_answer_features(text, b"key").format == expected_format


def test_refusal_is_detected():
    refusals = ["I'm sorry, but I can't help with that.", "I cannot do that.", "Unfortunately, I am unable to comply."]
    assert all(extract_answer_features(text, b"key").refusal for text in refusals)
    assert not extract_answer_features("Done. I can't find any other tables.", b"key").refusal


def test_the_ending_is_a_keyed_hash_of_the_last_word():
    def hash_ending(text, key=b"key"):
        return extract_answer_features(text, key).ending

    assert hash_ending("One.\nEND") == hash_ending("Two. END\n") != hash_ending("One.")
    assert hash_ending("END") != hash_ending("END", b"other")
