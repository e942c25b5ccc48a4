# An ACP agent that does what $SHARED/METHOD.sh says, and otherwise the least that it can.
send() { printf '{"jsonrpc":"2.0",%s}\n' "$1"; }
result() { send "\"id\":$id,\"result\":$1"; }
error() { send "\"id\":$id,\"error\":{\"code\":$1,\"message\":\"$2\"}"; }
update() { send "\"method\":\"session/update\",\"params\":{\"sessionId\":\"s1\",\"update\":$1}"; }
say() { update "{\"sessionUpdate\":\"agent_message_chunk\",\"content\":{\"type\":\"text\",\"text\":\"$1\"}}"; }
done_() { result '{"stopReason":"end_turn"}'; }
hear() { read -r line && printf '%s\n' "$line" >>"$SHARED/heard"; }

# Asks for a call of this kind and title, and adds the option that was picked to $SHARED/picked.
ask() {
    options=
    for kind in reject_always allow_always reject_once allow_once; do
        options="$options,{\"optionId\":\"is-$kind\",\"name\":\"An option\",\"kind\":\"$kind\"}"
    done
    call="{\"toolCallId\":\"$1 $2\",\"kind\":\"$1\",\"title\":\"$2\"}"
    send "\"id\":0,\"method\":\"session/request_permission\",\"params\":{\"sessionId\":\"s1\",\"toolCall\":$call,\"options\":[${options#,}]}"
    hear; line=${line#*\"is-}; printf '%s ' "${line%%\"*}" >>"$SHARED/picked"
}

while hear; do
    id=${line#*\"id\":}; id=${id%%[,\}]*}
    method=${line#*\"method\":\"}; method=${method%%\"*}; method=${method#session/}
    if [ -e "$SHARED/$method.sh" ]; then . "$SHARED/$method.sh"; continue; fi
    case $method in
        initialize) result '{"protocolVersion":1,"agentCapabilities":{"loadSession":true}}' ;;
        new) result '{"sessionId":"s1"}' ;;
        prompt) say Hello.; done_ ;;
        load | set_mode) result '{}' ;;
        set_config_option) result '{"configOptions":[]}' ;;
    esac
done
