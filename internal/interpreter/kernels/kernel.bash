# The bash kernel; protocol.go describes what it speaks. The code runs at the top
# level, so that what it declares stays.

exec 61<&0 62>&1 63>&2 </dev/null
shopt -s expand_aliases
__airlock_count=0 __airlock_mark='' __airlock_undo='' __airlock_running=''

__airlock_tell() {
	builtin printf '%s%s\n' "$__airlock_mark" "$1" >&62
	builtin printf '%s%s\n' "$__airlock_mark" "$1" >&63
}

__airlock_read() { IFS= builtin read -rd '' -u 61 "$1" || builtin exit 0; }

# Ends the run before, if there was one, and begins the next.
__airlock_next() {
	local __airlock_left __airlock_pair __airlock_name
	if [[ $__airlock_mark ]]; then
		if (($1)); then
			builtin printf '%s[{"error":{"name":"ExitStatus","value":"%d"}}\n%s=\n' "$__airlock_mark" "$1" "$__airlock_mark" >&62
		fi
		builtin eval "$__airlock_undo"
		__airlock_tell E
	fi
	__airlock_undo=''
	__airlock_read __airlock_mark
	__airlock_read __airlock_left
	while ((__airlock_left--)); do
		__airlock_read __airlock_pair
		__airlock_name=${__airlock_pair%%=*}
		[[ $__airlock_name =~ ^[A-Za-z_][A-Za-z0-9_]*$ ]] || continue
		if [[ ${!__airlock_name+set} ]]; then
			builtin printf -v __airlock_undo '%s%s=%q;' "$__airlock_undo" "$__airlock_name" "${!__airlock_name}"
		else
			__airlock_undo+="unset $__airlock_name;"
		fi
		builtin export "${__airlock_pair?}"
	done
	__airlock_read __airlock_code
	[[ -z $__airlock_code ]] || ((++__airlock_count))
	__airlock_running=1 __airlock_status=130
	__airlock_tell "B$__airlock_count"
}

# After an interrupt, this leaves every function and loop of the code, one command at a time.
# shellcheck disable=SC2016 # the trap expands it
__airlock_unwind='
if [[ $BASH_COMMAND == __airlock_running=* ]]; then trap - DEBUG; set +T
elif [[ ${FUNCNAME-} ]]; then return 130
else continue 1000
fi'
trap '[[ -z $__airlock_running ]] || { set -T; trap "$__airlock_unwind" DEBUG; }' INT

while { __airlock_running=''; __airlock_next "${__airlock_status-0}"; } 2>/dev/null; do
	builtin eval "$__airlock_code" 61<&- 62>&- 63>&-
	{ __airlock_status=$?; } 2>/dev/null
done
