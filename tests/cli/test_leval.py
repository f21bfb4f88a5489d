"""`eval` on files in L-Eval's form, with `skim`, with no document, and with paired differences."""

import json
import math
import statistics

import pytest

DOGS = ["Pepper", "Biscuit", "Marlow", "Juniper"]
# Student's quantile for 95% and three degrees of freedom.
QUANTILE = 3.182


def row(dog, evaluation="f1"):
    return {
        "instructions": ["What is the dog's name?", "What colour is the lamp?"],
        "outputs": [f"The dog's name is {dog}.", "It is green."],
        "input": f"The ferry leaves at nine.\nThe keeper's dog is named {dog}.\nThe lamp is green.\n",
        "source": "a note",
        "evaluation": evaluation,
    }


def jsonl(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def written(kvsift, path, *flags):
    kvsift.run("eval", "-m", kvsift.babbler, "--data", path, "--write-samples", path.with_name("out"), *flags)
    return [json.loads(line) for line in path.with_name("out").read_text().splitlines()]


def answers_by_method(folder):
    found = {}
    for line in (folder / "trials-1-of-1.jsonl").read_text().splitlines()[1:]:
        trial = json.loads(line)
        found.setdefault(trial["method"], []).append(trial["outcomes"])
    return found


def test_a_row_becomes_its_questions_and_a_judge_s_copy_is_left_out(kvsift, tmp_path):
    lines = written(kvsift, jsonl(tmp_path / "qa.jsonl", [row("Rex"), row("Rex", "LLM"), row("Rex", "human")]))
    assert [(line["input"], line["answers"], line["metric"], line["context"]) for line in lines] == [
        (question, [answer], "f1", row("Rex")["input"])
        for question, answer in zip(row("Rex")["instructions"], row("Rex")["outputs"], strict=True)
    ]


@pytest.mark.parametrize(
    ("name", "evaluation", "output", "metric", "answer"),
    [
        ("meeting_summ", "rouge", "They agreed.", "rouge_l", "They agreed."),
        ("coursera", "exam", "AC", "choice", "AC"),
        ("quality", "exam", "(B) He left.", "choice", "(B) He left."),
        ("gsm100", "exam", "18", "last_number", "18"),
        ("sci_fi", "exam", "True [fact: False]", "any_found", "True"),
        ("topic_retrieval_longchat", "exam", "A healthy diet", "any_found", "A healthy diet"),
    ],
)
def test_each_kind_of_task_gets_its_metric(kvsift, tmp_path, name, evaluation, output, metric, answer):
    one = row("Rex", evaluation) | {"instructions": ["Which?"], "outputs": [output]}
    (line,) = written(kvsift, jsonl(tmp_path / f"{name}.jsonl", [one]))
    assert (line["dataset"], line["metric"], line["answers"]) == (name, metric, [answer])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"outputs": ["One"]}, 'line 1: it has 2 "instructions" and 1 "outputs"'),
        ({"input": " "}, 'line 1: it has no "input"'),
        ({"evaluation": "bleu"}, "must be f1, rouge, exam"),
        ({"evaluation": "human"}, "only rows for a judge"),
    ],
)
def test_a_bad_row_is_named(kvsift, tmp_path, change, message):
    data = jsonl(tmp_path / "qa.jsonl", [row("Rex") | change])
    kvsift.refuses("eval", "-m", kvsift.babbler, "--data", data, saying=message)


def test_long_samples_can_be_left_out(kvsift, tmp_path):
    data = jsonl(tmp_path / "qa.jsonl", [row("Rex") | {"input": kvsift.prose(0, 9000)}, row("Rex")])
    assert {line["context"] for line in written(kvsift, data, "--longest", 1000)} == {row("Rex")["input"]}
    kvsift.refuses("eval", "-m", kvsift.babbler, "--data", data, "--longest", 5, saying="more than --longest 5")


def test_differences_are_paired_and_only_a_task_that_needs_its_document_counts(kvsift, tmp_path):
    def lines(task, question, answer):
        fields = {"dataset": task, "input": question, "metric": "f1"}
        return [fields | {"context": row(dog)["input"], "answer": answer.format(dog)} for dog in DOGS]

    asked = lines("dog", "What is the dog's name?", "{}") + lines("unknown", "Who built it?", "Zzyzx")
    flags = ["--data", jsonl(tmp_path / "qa.jsonl", asked), "--method", "none", "--closed-book", "--no-baselines"]
    result = kvsift.run("eval", "-m", kvsift.demo, *flags, "-n", 10, "-o", tmp_path, "--json")
    rows = {(row["method"], row["task"]): row for row in json.loads(result.stdout)["rows"]}
    found = answers_by_method(tmp_path)
    assert len({outcomes[0]["answer"] for outcomes in found["no document"]}) == 1
    pairs = zip(found["no document"], found["none"], strict=True)
    differences = [100 * (unaided[0]["value"] - full[0]["value"]) for unaided, full in pairs]
    mean, reach = statistics.fmean(differences), QUANTILE * statistics.stdev(differences) / math.sqrt(len(DOGS))
    dog = rows["no document", "dog"]
    assert (dog["difference_low"], dog["difference_high"]) == pytest.approx((mean - reach, mean + reach))
    assert (dog["needs_document"], rows["none", "unknown"]["needs_document"]) == (True, False)
    assert rows["none", "mean"]["score"] == rows["none", "dog"]["score"] > 0
    assert "leaves out unknown" in result.stderr


def test_skim_and_exact_answer_as_ask_does_beside_a_method_that_evicts(kvsift, tmp_path):
    """With Q8_0 weights, any other rounding would soon change a long answer."""
    text, question = kvsift.prose(0, 3000), "Describe it at length."
    data = jsonl(tmp_path / "free.jsonl", [{"context": text, "input": question}])
    skim = "skim(room=128, window=256)"
    flags = ["--method", f"exact, recall, knorm, {skim}", "--ratio", 0.75, "--no-baselines", "-o", tmp_path]
    report = kvsift.json("eval", "-m", kvsift.demo, "--data", data, "-n", 40, *flags)
    found = {method.partition("(")[0]: trials[0][0]["answer"] for method, trials in answers_by_method(tmp_path).items()}

    def ask(method):
        command = ["ask", "-m", kvsift.demo, "-f", "-", "-q", question, "-n", 40, "--method", method]
        return kvsift.json(*command, input=text)["answers"][0]["text"]

    assert found["exact"] == found["none"] == ask("none")
    assert found["skim"] == ask(skim)
    rows = {row["method"].partition("(")[0]: row for row in report["rows"]}
    assert 0.1 < rows["exact"]["memory_share"] < 0.5 and 0.5 < rows["skim"]["removed"] < 1


def test_what_has_no_question_or_is_a_chat_is_refused_before_the_work(kvsift):
    command = ["eval", "-m", kvsift.babbler, "-f", kvsift.handbook, "--length", 2000, "--samples", 1]
    kvsift.refuses(*command, "--task", "kl", "--closed-book", saying="--closed-book needs a task with questions")
    kvsift.refuses(*command, "--task", "turns", "--method", "skim", saying="is a chat")
