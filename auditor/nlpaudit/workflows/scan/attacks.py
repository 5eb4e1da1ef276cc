from nlpaudit.workflows.scan.plan import parse_attack as parse_attack
