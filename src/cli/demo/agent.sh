# The demo's agent. It plans, makes a mistake that the gate catches, and mends it.
set -eu

if [ "$CONVEYOR_ROLE" = planner ]; then
    conveyor-agent tool update_task '{"plan": "Read --shout in greet.sh, and test it in test.sh."}'
    conveyor-agent tool update_task_properties '{"storyPoints": 1, "risk": "low"}'
    conveyor-agent tool finish_planning
elif ! grep -q "The gate" "$CONVEYOR_PROMPT_FILE"; then
    echo 'check "$(sh greet.sh --shout team)" "HELLO, TEAM"' >>test.sh
    cat >greet.sh <<'END'
if [ "${1:-}" = --shout ]; then
    echo "HELLO, ${2:-world}"
else
    echo "Hello, ${1:-world}"
fi
END
else
    cat >greet.sh <<'END'
if [ "${1:-}" = --shout ]; then
    echo "Hello, ${2:-world}" | tr '[:lower:]' '[:upper:]'
else
    echo "Hello, ${1:-world}"
fi
END
    conveyor-agent tool post_to_chat '{"message": "The name was not shouted. Fixed; test.sh covers it."}'
fi
