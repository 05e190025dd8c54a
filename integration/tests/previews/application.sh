#!/bin/sh
# One connection of a web application, on standard input and output.
read -r method path version
head=
while read -r line && line=${line%?} && [ -n "$line" ]; do
    head="$head$line
"
    case $line in
        Content-Length:*) length=${line#* } ;;
        Sec-Websocket-Key:*) key=${line#* } ;;
    esac
done

answer() {
    printf '%s\r\n' "HTTP/1.1 $@" ''
}

case $path in
    /head*) answer '200 OK'; printf '%s %s\n%s' "$method" "$path" "$head" ;;
    /login) answer '302 Found' 'Location: http://localhost:8000/head' 'Set-Cookie: a=1; Domain=localhost' ;;
    /echo) answer '200 OK'; head -c "$length" ;;
    /endless) answer '200 OK'; yes; touch /tmp/cut ;;
    /quiet) answer '200 OK'; echo first; cat >/dev/null ;;
    /short) answer '200 OK' 'Content-Length: 100'; echo only this ;;
    /garbage) echo 'SSH-2.0-not-http' ;;
    /page) answer '200 OK' 'Content-Type: text/html'; cat /workspace/page.html ;;
    /report*) echo "${path#*\?}" >/tmp/report; answer '204 No Content' ;;
    /socket)
        accept=$(printf %s "${key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11" | sha1sum | head -c 40 | xxd -r -p | base64)
        answer '101 Switching Protocols' 'Upgrade: websocket' 'Connection: Upgrade' "Sec-WebSocket-Accept: $accept"
        printf '\201\005hello'
        # A frame with one masked byte comes back unmasked.
        while set -- $(dd bs=1 count=7 2>/dev/null | od -An -tu1) && [ $# = 7 ]; do
            printf "\\201\\001\\$(printf %o $(($3 ^ $7)))"
        done ;;
    *) answer '404 Not Found' ;;
esac
