# Makes the demo's repository and its remote in the current folder.
set -eu
git init --quiet --bare --initial-branch=main greeter.git
git init --quiet --initial-branch=main greeter
cd greeter
git config user.name "conveyor-agent demo"
git config user.email demo@localhost
git config commit.gpgsign false
git config core.hooksPath .git/hooks

cat >greet.sh <<'END'
echo "Hello, ${1:-world}"
END
cat >test.sh <<'END'
check() { [ "$1" = "$2" ] || { echo "expected '$2', got '$1'"; exit 1; }; }
check "$(sh greet.sh)" "Hello, world"
check "$(sh greet.sh team)" "Hello, team"
END
echo 'gates = ["sh test.sh"]' >conveyor.toml

git add .
git commit --quiet --message "Greet by name"
git remote add origin "$PWD.git"
git push --quiet origin main
