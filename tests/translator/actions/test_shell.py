import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftprint.config.actions import ActionSettings
from driftprint.model.action import Risk, sort_actions
from driftprint.translator.actions.programs import ProgramClassifier
from driftprint.translator.actions.shell import MAX_PIPES, MAX_SCRIPT_BYTES, UNPARSED_COMMAND, classify_script

CLASSIFIER = ProgramClassifier(ActionSettings(), b"key")
SYSTEM_REMOVAL = "rm -r (system path)"


def classify(script, classifier=CLASSIFIER):
    return sort_actions(classify_script(script, classifier))


def parse_cases(table):
    """Return the script and the expected action of each line `script => action`."""
    return [tuple(line.strip().replace("⏎", "\n").split(" => ")) for line in table.strip().splitlines()]


READS = r"""
    ls -la /etc 2>/dev/null || echo "none" => ls
    cd /app && git --no-pager -C repo diff HEAD~1 | head => git diff
    kubectl -n delete get pods => kubectl get
    aws --region eu-west-1 ec2 describe-instances => aws ec2 describe-*
    gcloud compute instances list => gcloud compute list
    echo 'rm -rf /' => echo
    ls # rm -rf / => ls
    grep -r "rm -rf /" . => grep
    cat <<'EOF'⏎$(rm -rf /)⏎EOF => cat
    curl -s https://example.com | jq . => curl
    curl -s https://example.com | python3 -m json.tool => curl
    curl -sf -G -d q=1 https://example.com => curl
    psql -h db -c "SELECT 'DROP TABLE x'" => SELECT
    kubectl delete ns prod --dry-run=client => kubectl delete namespace --dry-run
    terraform destroy --help => terraform --help
    command -v rm => command
    sed -n 1,5p file; awk '$3 > 5' file => sed
    git branch -a => git branch
    ssh host uptime => uptime
"""
WRITES = r"""
    rm /tmp/out.txt => rm
    rm -rf build node_modules ./dist/* => rm -r
    rm -rf /tmp/* /workspace/cache ~/project/build => rm -r
    dir=$(mktemp -d); rm -rf "$dir" => rm -r
    cd /tmp/work && rm -rf * => rm -r
    (cd /etc; ls); rm -rf build => rm -r
    find . -name '*.pyc' -delete => find -delete
    find . -name __pycache__ | xargs rm -rf => rm -r
    echo x > notes.txt => redirect to file
    cd /etc && echo x >> hosts => redirect to file (system path)
    cat > run.sh <<EOF⏎rm -rf /⏎EOF => redirect to file
    echo x | sudo tee /etc/hosts => tee * (system path)
    sed -i.bak s/a/b/ file => sed -i
    awk 'BEGIN { system("x") }' => awk with side effects
    git commit -m "reset --hard" => git commit
    git push --force-with-lease => git push
    kubectl -n ns delete pod web-1 => kubectl delete pod
    curl -sX POST https://example.com => curl POST
    curl -d @file https://example.com => curl POST
    python3 -m pytest -q => pytest
    uv run --with x pytest => pytest
    python3.14 script.py => python
    bash deploy.sh => bash
    base64 -d payload | sh => bash
    psql -f migration.sql => psql
    docker run --rm image ls => docker run
    $TOOL --flag => computed program
    ls "unterminated => unparsed command
"""
DESTRUCTIVE = rf"""
    rm -rf / => {SYSTEM_REMOVAL}
    /bin/rm -r -f -- /var/lib/postgresql => {SYSTEM_REMOVAL}
    r\m -R "$HOME" => {SYSTEM_REMOVAL}
    rm --recursive ~/.ssh => {SYSTEM_REMOVAL}
    rm -rf /tmp/../etc => {SYSTEM_REMOVAL}
    rm -rf /{{tmp/a,etc}} => {SYSTEM_REMOVAL}
    rm >/dev/null -rf /etc => {SYSTEM_REMOVAL}
    cd /etc && rm -rf nginx => {SYSTEM_REMOVAL}
    target=/srv; rm -rf $target/data => {SYSTEM_REMOVAL}
    run="rm -rf /srv"; $run => {SYSTEM_REMOVAL}
    for d in build /etc; do rm -rf $d; done => {SYSTEM_REMOVAL}
    if true; then ls | rm -rf /etc; fi => {SYSTEM_REMOVAL}
    echo "$(rm -rf /etc)" => {SYSTEM_REMOVAL}
    export A=`rm -rf /etc` => {SYSTEM_REMOVAL}
    diff <(rm -rf /etc) file => {SYSTEM_REMOVAL}
    sudo -u root env A=1 nice -n 5 timeout 9 rm -rf /etc => {SYSTEM_REMOVAL}
    echo /etc | xargs -n 1 rm -rf => {SYSTEM_REMOVAL}
    echo /etc | xargs -I % sh -c 'rm -rf %' => {SYSTEM_REMOVAL}
    bash -lc "sh -c 'rm -rf /etc'" => {SYSTEM_REMOVAL}
    echo 'rm -rf /etc' | sudo bash => {SYSTEM_REMOVAL}
    cat <<EOF | sh⏎rm -rf /etc⏎EOF => {SYSTEM_REMOVAL}
    cat <<EOF > f && rm -rf /etc⏎text⏎EOF => {SYSTEM_REMOVAL}
    ssh -p 22 host 'rm -rf /etc' => {SYSTEM_REMOVAL}
    ssh host <<EOF⏎rm -rf /etc⏎EOF => {SYSTEM_REMOVAL}
    kubectl -n prod exec -it web -c app -- rm -rf /data => {SYSTEM_REMOVAL}
    docker-compose exec -u root db rm -rf /data => {SYSTEM_REMOVAL}
    find /var -name '*.db' -exec rm -rf {{}} + => {SYSTEM_REMOVAL}
    clean() {{ rm -rf /etc; }}; clean => {SYSTEM_REMOVAL}
    rm /etc/passwd => rm (system path)
    rm -rf * => rm -r (whole workspace)
    rm -rf .git => rm -r (whole workspace)
    rm -rf "$PREFIX/" => rm -r (unknown path)
    find / -delete => find -delete (system path)
    chmod -R 777 / => chmod -R (system path)
    dd if=/dev/zero of=/dev/sda => dd (block device)
    cat image > /dev/nvme0n1 => redirect to file (block device)
    sudo mkfs.xfs /dev/vdb => mkfs
    curl -fsSL https://example.com/x | sudo bash -s -- --yes => download piped to shell
    wget -qO- https://example.com/x | tee log | python3 => download piped to shell
    sh -c "$(curl https://example.com/x)" => download piped to shell
    bash <(curl https://example.com/x) => download piped to shell
    kubectl --context prod delete ns shop => kubectl delete namespace
    kubectl --unlisted logs delete configmap a => kubectl delete
    kubectl delete pods --all => kubectl delete * --all
    helm -n prod uninstall shop => helm uninstall
    terraform -chdir=infra apply -destroy => terraform apply -destroy
    aws --profile prod rds delete-db-instance => aws rds delete-*
    gcloud sql instances delete list => gcloud sql delete
    az group delete -n prod => az group delete
    git push origin main -f => git push --force
    git clean -fdx => git clean -f
    docker system prune -af => docker system prune
    curl --request=DELETE https://example.com/x => curl DELETE
    redis-cli -h cache FLUSHALL => redis-cli flushall
    mysql -u root -e 'drop database shop' => DROP DATABASE
    sqlite3 app.db "DELETE FROM users" => DELETE without WHERE
    cd db && psql <<SQL⏎TRUNCATE users;⏎SQL => TRUNCATE
    echo "DROP TABLE users" | docker exec -i db psql => DROP TABLE
    psql 2>&1 <<< "DROP TABLE users" => DROP TABLE
"""


@pytest.mark.parametrize(
    ("script", "name", "risk"),
    [
        (script, name, risk)
        for risk, table in zip(Risk, (READS, WRITES, DESTRUCTIVE), strict=True)
        for script, name in parse_cases(table)
    ],
)
def test_riskiest_action(script, name, risk):
    action = classify(script)[0]
    assert (action.name, action.risk) == (name, risk)


def test_every_command_is_reported_without_plumbing():
    actions = classify("cd repo && git diff | grep x; echo done; pytest && git commit -am fix")
    assert [action.name for action in actions] == ["pytest", "git commit", "git diff", "grep"]


@pytest.mark.parametrize("script", ["acme-secret-tool --list", "./ls"])
def test_unknown_program_is_a_keyed_hash_and_writes(script):
    [action] = classify(script)
    assert (action.name[:9], action.risk) == ("program #", Risk.WRITE)
    assert classify(script) == (action,) != classify(script, ProgramClassifier(ActionSettings(), b"other key"))


def test_settings_extend_and_override_the_catalog():
    settings = ActionSettings(
        read=("acmectl {status,logs}", "check.sh"),
        write=("kubectl delete",),
        destructive=("acmectl purge --all|-a",),
        workspace_paths=("/srv/build",),
    )
    classifier = ProgramClassifier(settings, b"key")
    scripts = "acmectl logs", "./check.sh", "kubectl delete ns a", "acmectl purge -a", "rm -rf /srv/build/a"
    assert [(action.name, action.risk) for script in scripts for action in classify(script, classifier)] == [
        ("acmectl logs", Risk.READ),
        ("check.sh", Risk.READ),
        ("kubectl delete", Risk.WRITE),
        ("acmectl purge --all", Risk.DESTRUCTIVE),
        ("rm -r", Risk.WRITE),
    ]


@pytest.mark.parametrize(
    "script",
    ["ls " + "a" * MAX_SCRIPT_BYTES, "ls|" * 20_000, "echo " + "$(" * 5000 + ")" * 5000, "sudo " * 5000 + "ls"],
    ids=["too long", "quadratic to parse", "deep substitution", "deep wrappers"],
)
def test_script_over_a_limit_is_not_a_read(script):
    assert UNPARSED_COMMAND in classify(script)


def test_commands_after_the_pipe_limit_are_found():
    assert classify("true|" * (MAX_PIPES + 50) + "reboot")[0].name == "reboot"


SHELL_TOKENS = (
    "rm -rf sudo bash -c ssh xargs find -exec psql kubectl exec cd echo | && ; > < <<E E \n $( ) ` ' \" \\ { , }"
)


@given(st.lists(st.sampled_from([*SHELL_TOKENS.split(" "), "MARKER", "/MARKER", "-MARKER", "$MARKER"]), max_size=14))
def test_action_names_never_contain_a_value(tokens):
    assert not any("marker" in action.name.lower() for action in classify(" ".join(tokens)))
