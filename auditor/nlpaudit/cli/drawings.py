"""Draws each kind of result on the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.table import Table

from nlpaudit.cli import robustness_view, scan_view, terminal
from nlpaudit.detector.result import DetectorReport, WatchedAccount
from nlpaudit.detector.view import SCOPE_WORDS as _SCOPES
from nlpaudit.model.doctor_result import Diagnosis
from nlpaudit.model.inspection_result import Inspection
from nlpaudit.protection.drill_result import WINS, Cell, DefenceResult, DrillReport
from nlpaudit.protection.result import ProtectReport
from nlpaudit.report.decision import CheckReport
from nlpaudit.watermark import status as workflow
from nlpaudit.watermark.result import FOUND, AccountCost, SignatureCost, Status, Verification


def say(line: str) -> None:
    terminal.console().print(terminal.plain(line), soft_wrap=True)


def draw(report: Any) -> None:
    drawers: dict[str, Any] = {
        "scan": scan_view.draw,
        "robustness": robustness_view.draw,
        "check": _check,
        "inspect": _inspect,
        "doctor": _doctor,
        "protect": _protect,
        "train-detector": _train_detector,
        "drill": _drill,
        "watermark verify": _verify,
        "watermark check": _verify,
        "compare": _compare,
        "detect": _summarise,
        "detector status": _detector_status,
        "detector show": _detector_show,
        "watermark plan": _plan,
        "watermark status": _status,
        "watermark lookup": _lookup,
    }
    if isinstance(report, list):
        _keys(report)
    else:
        drawers.get(report.command, _train_detector)(report)


def _keys(known: list[Any]) -> None:
    if not known:
        say("There are no keys, so a server answers anyone on its own machine.")
        return
    rows = [
        [
            k.id,
            k.account,
            k.role,
            *(n or "" for n in (k.rate_limit, k.daily_quota, k.monthly_quota)),
            k.added[:10],
            (k.revoked or "")[:10],
        ]
        for k in known
    ]
    columns = ["Id", "Account", "Role", ">Minute", ">Day", ">Month", "Added", "Revoked"]
    table = terminal.table("", columns, rows)
    table.columns[0].no_wrap = True
    terminal.console().print(table)


def _check(report: CheckReport) -> None:

    out = terminal.console()
    out.print(terminal.plain(report.headline, "bold"))
    for own in report.decisions:
        lines = own.answer, f"What to do: {own.action}"
        terminal.section(out, f"{own.question} {own.label.upper()}", lines)
    terminal.section(out, "Also", report.notices)
    terminal.section(out, "Cautions", report.cautions)
    terminal.section(out, "Not run", [f"{skip.what}: {skip.reason}" for skip in report.skips])
    terminal.section(out, "Failed", report.findings)
    out.print()
    out.print(terminal.plain(f"The whole report: {report.report_file}"))


def _inspect(report: Inspection) -> None:

    out = terminal.console()
    rows = [
        ("Model", report.model),
        ("Revision", report.revision),
        ("Architecture", report.architecture),
        ("Task", report.task + (', may say "no answer"' if report.no_answer else "")),
        ("Head", report.head.replace("_", " ")),
        ("Labels", ", ".join(report.labels)),
        ("Longest input", report.max_tokens and f"{report.max_tokens} tokens"),
        ("Runs on", report.runtime + (", attention fused" if report.fused_attention else "")),
        ("Gives", "logits and last-layer features" if report.features else "scores only"),
        ("Fingerprint", report.fingerprint[:16]),
        (
            report.metric.capitalize(),
            report.accuracy and f"{report.accuracy} on {report.accuracy.n} rows",
        ),
    ]
    out.print(terminal.facts((name, value) for name, value in rows if value))
    out.print()
    samples = [(" | ".join(sample.query), sample.summary) for sample in report.samples]
    out.print(terminal.table("", ["Sample query", "Answer"], samples))
    terminal.section(out, "Problems", report.problems, "bold red")
    if not report.problems:
        out.print("\nNo problems found.")


def _doctor(report: Diagnosis) -> None:
    say(report.system)
    say(f"CPU: {report.processor}")
    say(f"GPU: {report.gpu or 'none found'}")
    for name, version in report.versions.items():
        say(f"  {name} {version}")
    built = ", ".join(name.removesuffix("ExecutionProvider") for name in report.providers)
    say(f"ONNX Runtime was built for: {built}")
    for own in report.trials:
        figures = f"{own.queries_a_second or 0:7,.0f} a second, error {own.error or 0:.2%}"
        result = "FAILED" if own.error is None else figures
        say(f"  {own.device:9}{own.precision:12}{own.runtime:25}{result}")
        if own.on_the_cpu:
            say(f"    left on the CPU: {own.on_the_cpu}")
    for line in report.findings or ["No problem found."]:
        say(line)


def _protect(report: ProtectReport) -> None:

    out = terminal.console()
    out.print(terminal.plain(report.headline, "bold"))
    out.print(terminal.plain(report.promise, "bold"))
    for table in report.tables:
        out.print()
        out.print(terminal.table(*table))
    out.print()
    out.print(report.how_to_read)
    terminal.section(out, "Not run", [f"{skip.what}: {skip.reason}" for skip in report.skips])
    terminal.section(out, "Next", report.next_steps)


def _train_detector(report: DetectorReport) -> None:

    out, calibration = terminal.console(), report.calibration
    out.print(terminal.plain(report.headline, "bold"))
    out.print()
    sizes = ", ".join(f"{name} {count:,}" for name, count in report.real_queries.items())
    rows = [
        ("Real queries", sizes),
        (
            "False alarms",
            f"{calibration['expected']:.2%} of distinct queries like these, and at most "
            f"{calibration['bound']:.2%} with 95% confidence",
        ),
    ]
    if report.false_alarms:
        rows.append(("Measured", f"{report.false_alarms} of the test queries"))
    out.print(terminal.facts(rows))
    if not report.generators:
        return
    results = [
        {
            "Queries": result.generator.upper(),
            ">Flagged": result.detection,
            ">Nonsense": f"{result.nonsense.value:.0%}",
            ">If unseen": f"{rate.value:.1%}" if (rate := result.detection_if_left_out) else "-",
            ">Accuracy": f"{result.balanced_accuracy.value:.1%}",
            ">By length": f"{result.length_only_accuracy.value:.1%}",
            ">AUROC": f"{result.auroc:.3f}",
        }
        for result in report.generators
    ]
    out.print()
    out.print(terminal.table("", list(results[0]), (list(row.values()) for row in results)))
    note = (
        "Nonsense counts toward an account's alert. If unseen: flagged by a detector trained "
        "without that kind. Accuracy is balanced; by length, from token counts alone."
    )
    out.print(terminal.plain(note, "dim"))
    lines = [
        f"{row['score']:+.1f}{', flagged' if row['flagged'] else ''} ({row['place']}): "
        + " | ".join(row["query"])[:120]
        for row in report.most_flagged
    ]
    title = f"The real test queries nearest a flag (threshold {calibration['threshold']:+.1f})"
    terminal.section(out, title, lines)
    out.print("\nNext: `audit detect LOG` shows what it would have done to your customers.")


def _drill(report: DrillReport) -> None:

    out = terminal.console()
    out.print(terminal.plain(report.headline, "bold"))
    for trained in dict.fromkeys(cell.trained for cell in report.cells):
        names = ", ".join(dict.fromkeys(c.thief for c in report.cells if c.trained == trained))
        out.print("{3}: {2:,} queries, and {0} by {1}.".format(*trained, names))
    out.print(f"Always giving one answer agrees {report.majority_baseline:.1%}.")
    columns = [
        "Thief",
        ">Agreement",
        ">Alert at",
        ">p, marks",
        ">p, signature",
        "Verdict",
        "Result",
    ]
    for defence in report.defences:
        out.print()
        title = defence.name + (" (yours)" if defence.yours else "")
        rows = [_row(cell) for cell in report.cells if cell.defence == defence.name]
        out.print(terminal.table(f"{title}: {_describe(defence)}", columns, rows))
        paid = defence.honest
        out.print(
            f"An honest customer got {paid.wrong} wrong answers, a mean score shift of "
            f"{paid.score_shift:.3f}, and {'an' if paid.alert else 'no'} alert."
        )
    out.print()
    kept = [0, 1, 3, 4, 5]
    rows = [[row[n] for n in kept] for row in map(_row, report.innocents)]
    for row, cell in zip(rows, report.innocents, strict=True):
        row[0] += f" ({cell.method})" * (cell.trained != report.innocents[0].trained)
        row[0] += f" ({cell.search})" * bool(cell.search)
    out.print(terminal.table("Innocent models", ["Model", *(columns[n] for n in kept[1:])], rows))
    terminal.section(out, "Not run", [f"{skip.what}: {skip.reason}" for skip in report.skips])
    terminal.section(out, "Findings", report.findings, "bold red")
    terminal.section(out, f"Recommended: {report.recommended or 'none'}", report.next_steps)


def _describe(defence: DefenceResult) -> str:
    parts = [
        f"marks at {defence.rate:.2%}" * bool(defence.rate),
        f"signature {defence.signature:g}" * bool(defence.signature),
        f"{defence.on_flag} by {defence.scope}" * (defence.on_flag != "log"),
    ]
    return ", ".join(filter(None, parts)).replace("by both", "by query and account")


def _row(cell: Cell) -> list[str]:
    return [
        cell.thief,
        f"{cell.agreement.value:.1%}",
        f"{cell.alert_after:,}" if cell.alert_after else "-",
        *("-" if p is None else f"{p:.1g}" for p in (cell.marks_p_value, cell.signature_p_value)),
        {"too_little_data": "too few"}.get(cell.verdict, cell.verdict.replace("_", " ")),
        "THIEF WINS" if cell.outcome == WINS else cell.outcome,
    ]


def _verify(report: Verification) -> None:

    out, effect = terminal.console(), report.effect
    out.print(terminal.plain(report.headline, "bold"))
    if report.weights:
        out.print(terminal.plain(f"Its weights: {report.weights.headline}", "bold"))
    out.print()
    rows = [
        ("Suspect", report.suspect.get("name")),
        ("Test", f"on its {report.statistic}, at alpha {report.alpha:g}; every p is corrected"),
    ]
    if report.controls or not report.signature:
        power = (
            f"power {report.power:.0%} against a copy that repeats {effect['on_marks']:.0%} of "
            f"marks and {effect['on_controls']:.0%} of controls, which a linear one does not"
        )
        rows.append(("Marks", f"p = {report.marks_p_value:.2g}; {power}"))
    if signature := report.signature:
        found = f"p = {signature.p_value:.2g}, z = {signature.z:.1f}"
        rows.append(("Signature", f"{found}, from {signature.probes:,} probes"))
    out.print(
        terminal.facts([*rows, *([("Commitment", report.commitment)] if report.commitment else [])])
    )
    kinds = {"marks": report.marks, "controls": report.controls}
    if shown := [
        [name, a.victim_label.n, a.watermark_label, a.victim_label]
        for name, a in kinds.items()
        if a
    ]:
        out.print()
        out.print(
            terminal.table("", ["Queries", ">Count", ">Watermark label", ">Victim label"], shown)
        )
        columns = ["Account", ">Marks", ">Controls", ">p", ">p, unshared", ">Power", "Named"]
        accounts = [
            [
                a.account,
                a.marks,
                a.controls,
                f"{a.p_value:.2g}",
                f"{a.exclusive_p_value:.2g}",
                f"{a.power:.0%}",
                "yes" if a.named else "",
            ]
            for a in report.accounts[:10]
        ]
        out.print()
        out.print(terminal.table("", columns, accounts))
    terminal.section(out, "Thieves who are not ruled out", report.not_ruled_out)
    if report.verdict == FOUND:
        out.print("\nThis is evidence, not proof, and an account's key can itself be stolen.")


def _compare(report: Any) -> None:
    shares = {
        "Your neurons found": report.neurons_found,
        "Your change kept": report.change_kept,
        "Your run's own part of it": report.own_change_kept,
    }
    rows = [(name, f"{share:.0%}") for name, share in shares.items() if share is not None]
    rows += [("Stamp", f"{s.recipient}: p = {s.p_value:.2g}") for s in report.stamps[:5]]
    out = terminal.console()
    out.print(terminal.plain(report.headline, "bold"))
    out.print(terminal.facts([("Relation", report.relation), *rows]))


def _summarise(report: Any) -> None:

    out, affected = terminal.console(stderr=True), report.affected
    out.print(terminal.plain(f"Flagged {report.flagged} of {report.flagged.n:,} queries.", "bold"))
    if not report.accounts:
        out.print("The file names no accounts. To test them, give --account-column.")
        return
    out.print(accounts_table(report.accounts))
    out.print(
        f"reject or decoy would have fallen on {affected['query']:,} rows with --scope query, "
        f"{affected['account']:,} with --scope account, and {affected['both']:,} with both. "
        "reject also refuses the rest of each row's request."
    )


def _detector_status(report: Any) -> None:
    out, policy, calibration = terminal.console(), report.policy, report.calibration
    facts = {
        "Model": report.model,
        "Action": f"{policy['on_flag']}, for {_SCOPES[policy['scope']]}, unless a server has "
        "--on-flag",
        "False alarms": f"at most {calibration['bound']:.2%} of distinct queries like yours",
        "Alerts": f"above {policy['tolerance']:.0%} nonsense; for an account that stays below, "
        f"the chance of ever raising one is at most {policy['false_alerts']:g}",
        "On watch": "counts as under alert" if policy["act_on_watch"] else "changes no answer",
        "Samples": f"{policy['samples']} queries for each account",
        **{n.title(): ", ".join(map(repr, policy[n])) or "nobody" for n in ("allowed", "accepted")},
    }
    out.print(terminal.facts(facts.items()))
    out.print()
    out.print(accounts_table(report.accounts) if report.accounts else "No account has been seen.")
    terminal.section(out, "Note", report.notices)


def _detector_show(report: Any) -> None:
    out = terminal.console()
    out.print(terminal.plain(report.headline, "bold"))
    out.print(terminal.plain(report.copy))
    signs = [
        [
            s.meaning,
            *(f"{n:.0%}" for n in (s.share, s.typical, min(1, s.tolerated))),
            s.fired_at or "",
        ]
        for s in report.signs
    ]
    columns = ["Queries that are", ">This account", ">Typical", ">Tolerated", ">Raised at query"]
    hours = [[h["hour"][:16].replace("T", " "), h["queries"], h["unlike"]] for h in report.timeline]
    out.print()
    out.print(terminal.table("", columns, signs))
    out.print()
    out.print(terminal.table("", ["Hour (UTC)", ">New queries", ">Unlike yours"], hours[-12:]))
    terminal.section(out, "Its latest unfamiliar queries", [s["text"] for s in report.samples])
    terminal.section(out, "Next", report.next_steps)


def accounts_table(accounts: Sequence[WatchedAccount]) -> "Table":

    hidden_alerts = [account for account in accounts[_ACCOUNTS_SHOWN:] if account.alert_at]
    rows = [
        [
            account.account,
            f"{account.queries:,}",
            account.could_hold or "-",
            f"{account.flagged / max(1, account.queries):.0%}",
            f"{account.nonsense / max(1, account.queries):.0%}",
            account.state,
        ]
        for account in (*accounts[:_ACCOUNTS_SHOWN], *hidden_alerts[:_ACCOUNTS_SHOWN])
    ]
    alerts = sum(bool(account.alert_at) for account in accounts)
    columns = ["Account", ">Queries", ">Could hold", ">Flagged", ">Nonsense", "State"]
    watches = sum(bool(account.watch) for account in accounts)
    title = f"{alerts:,} of {len(accounts):,} account(s) under alert, and {watches:,} on watch"
    return terminal.table(title, columns, rows)


_ACCOUNTS_SHOWN = 15
_LABELS_SHOWN = 10
_THRESHOLDS_SHOWN = ("0.9", "0.95", "0.99")
_COST_COLUMNS = (
    *("Account", ">Answers", ">Labels", ">Shift", ">Largest"),
    *(f">At {threshold}" for threshold in _THRESHOLDS_SHOWN),
)


def _plan(report: Any) -> None:
    rate, budget = report.rate, report.budget
    on_marks, on_controls = report.effect["on_marks"], report.effect["on_controls"]
    out, daily, needed = terminal.console(), report.daily_queries, report.rate_needed
    headline = (
        f"At a rate of {rate:.2%}, a thief who sends {budget:,} queries takes about "
        f"{report.expected_marks:,.0f} marks. A copy that memorises them is caught "
        f"{report.chance_of_verdict:.0%} of the time. A linear head on a frozen encoder, which is "
        "the scan's thief, does not memorise, and escapes marks."
    )
    enough = "No rate is enough for so few queries."
    if needed is not None:
        enough = f"a rate of {needed:.2%}: {needed * daily:,.0f} wrong answers a day"
    out.print(terminal.plain(headline, "bold"))
    out.print()
    rows = [
        (
            "Customers pay",
            f"{report.wrong_answers_a_day:,.0f} wrong answers in {daily:,} queries a day",
        ),
        (f"For {report.wanted_chance:.0%}", enough),
        (
            "Assumes",
            f"a copy that repeats {on_marks:.0%} of marks and {on_controls:.0%} of controls, "
            f"tested on its labels at alpha {report.alpha:g}, with no cap in the way",
        ),
    ]
    if answers := report.signed_answers_needed:
        rows.append(("Signature", f"traced the scan's thief from {answers:,} queries, as measured"))
    else:
        rows.append(
            ("Signature", "not known to trace that thief: run `audit protect` to measure it")
        )
    rows += _cost_facts(report.signature) if report.signature else ()
    out.print(terminal.facts(rows))


def _cost_facts(cost: SignatureCost) -> Iterator[tuple[str, str]]:
    yield (
        "Its cost",
        f"on {cost.rows:,} rows, {cost.labels_changed} labels change; {cost.share_shifted:.0%} of "
        f"scores move, by up to {cost.largest_shift:.2f}; "
        f"the mean shift is {cost.mean_shift:.3f}",
    )
    before, after = cost.calibration_error, cost.calibration_error_signed
    measured = f"{before:.3f} unsigned, {after:.3f} signed" if before is not None else None
    yield "Calibration error", measured or "not measured: `plan` gives it for labelled data"


def _status(report: Any) -> None:
    out = terminal.console()
    out.print(terminal.facts(_facts(report)))
    if report.accounts:
        shown = report.accounts[:_ACCOUNTS_SHOWN]
        columns = ["Account", ">Distinct, about", ">Marks", ">Controls", ">Labels changed"]
        rows = [
            [a.account, f"{a.distinct_queries:,}", a.marks, a.controls, _share(a.changed_share)]
            for a in shown
        ]
        title = f"The {len(shown)} busiest of {len(report.accounts):,} account(s)"
        out.print()
        out.print(terminal.table(title, columns, rows))
    costs = {
        "What accounts were served": {a.account: a.served for a in report.accounts if a.served},
        "What accounts would have seen, from shadow mode": {
            a.account: a.shadow for a in report.accounts if a.shadow
        },
    }
    for title, by_account in costs.items():
        if by_account and report.signature:
            out.print()
            out.print(terminal.table(title, _COST_COLUMNS, _cost_rows(by_account)))
    exceptions = [
        f"{n:,} {workflow.EXCEPTIONS[event]}" for event, n in report.exceptions.items() if n
    ]
    terminal.section(out, "True answers in place of marks", exceptions)
    terminal.section(out, "Alerts", report.alerts, "bold red")


def _cost_rows(by_account: Mapping[str, AccountCost]) -> list[list[str]]:
    """List the accounts that pay the most first."""
    ranked = sorted(by_account.items(), key=lambda a: (-a[1].changed_labels, -a[1].mean_shift))
    return [
        [
            account,
            f"{paid.answers:,}",
            f"{paid.changed_labels:,}",
            f"{paid.mean_shift:.3f}",
            f"{paid.largest_move:.3f}",
            *(f"{paid.changed_decisions[threshold]:.1%}" for threshold in _THRESHOLDS_SHOWN),
        ]
        for account, paid in ranked[:_ACCOUNTS_SHOWN]
    ]


def _share(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def _facts(report: Status) -> Iterator[tuple[str, str]]:
    rules = report.rules
    marks = f"marks at {report.rate:.3%}" if report.rate else "no new marks"
    yield "Watermark", f"{report.mode}, with {marks}, under the key {report.key_ids[-1][:12]}"
    yield (
        "By call",
        f"{report.altered_calls:,} of {report.calls:,} changed ({report.share_of_calls or 0:.3%})",
    )
    yield (
        "By distinct query",
        f"{report.marks + report.forgotten_marks:,} of about {report.distinct_queries:,} changed "
        f"({report.share_of_distinct or 0:.3%})",
    )
    yield "Ledger", f"{report.marks:,} marks and {report.controls:,} controls"
    if signature := report.signature:
        shift = f", shifted by {signature.mean_shift:.3f} on average" if signature.signed else ""
        served = (
            f"{signature.signed:,} answers to about {signature.distinct_signed:,} distinct queries"
        )
        served += f"{shift}; {signature.labels_changed:,} labels changed"
        yield "Signature", f"strength {signature.strength:g}: {served}"
        kept = "".join(f", or crosses {threshold:g}" for threshold in report.keep_thresholds)
        yield "Limits", f"no score moves by more than {report.max_move:g}{kept}"
        unknown = [("Its cost", "not measured: run `audit watermark plan MODEL --data FILE`")]
        yield from _cost_facts(signature.cost) if signature.cost else unknown
    if report.most_altered:
        yield "Most repeated mark", f"{report.most_altered[0]['calls']:,} call(s)"
    yield (
        "Never marked",
        f"queries under {rules['min_tokens']} tokens, and {rules['protected']:,} protected ones",
    )
    if rules["retire_after"]:
        yield "Retired", f"after {rules['retire_after']:,} calls"
    for name, items in [
        ("Exempt", [repr(name) for name in rules["exempt"]]),
        ("Caps", [f"{account} {share:.3%}" for account, share in rules["caps"].items()]),
        ("Forbidden", [f"{source} to {target}" for source, target in rules["forbidden"]]),
    ]:
        if items:
            yield name, ", ".join(items)
    last = report.commitments[-1] if report.commitments else None
    yield "Committed", f"{last['records']:,} records, at {last['time']}" if last else "never"


def _lookup(report: Any) -> None:
    if report.altered is None:
        say("Not known: the ledger has no mark for it, but its scores may once have been moved.")
    elif not report.altered:
        say("Not altered: the ledger has no mark for it. A forgotten mark leaves no trace here.")
    elif not report.matches:
        say("Signed: its label is the model's own, and its scores are moved.")
    for match in report.matches:
        last = match["calls"][-1]
        say(f"Altered: {' | '.join(match['query'])[:200]}")
        say(f"  The model said {match['true_answer']!r}, and {match['given_answer']!r} went out.")
        say(f"  {len(match['calls']):,} call(s), the last to {last['account']} at {last['time']}.")
    best_first = sorted((report.true_scores or {}).items(), key=lambda item: -item[1])
    for label, true in best_first[:_LABELS_SHOWN]:
        served = (
            f", and {report.served_scores[label]:.4f} is served" if report.served_scores else ""
        )
        say(f"  {label}: the model gives {true:.4f}{served}.")
