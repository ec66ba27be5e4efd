-- Distinct 1 KB chat requests with the head of OpenAI's Python client. Of every four, two open a conversation, one has
-- earlier turns, and one asks for a stream.
local words, sent = {}, 0
local text

local head = table.concat({
  "POST /v1/chat/completions HTTP/1.1", "Host: localhost", "Accept-Encoding: gzip, deflate", "Connection: keep-alive",
  "Accept: %s", "Content-Type: application/json", "User-Agent: OpenAI/Python 3.76.1", "X-Stainless-Lang: python",
  "X-Stainless-Package-Version: 3.76.1", "X-Stainless-OS: Linux", "X-Stainless-Arch: x64",
  "X-Stainless-Runtime: CPython", "X-Stainless-Runtime-Version: 3.13.1", "Authorization: Bearer not-a-real-key",
  "X-Stainless-Async: false", "x-stainless-retry-count: 0", "Content-Length: %d", "", "%s",
}, "\r\n")

function init()
  math.randomseed(os.time())
  for word in io.open("words"):read("*a"):gmatch("%S+") do words[#words + 1] = word end
  local some = {}
  for n = 1, 200000 do some[n] = words[math.random(#words)] end
  text = table.concat(some, " ")
end

local function turn(role, length)
  local start = math.random(#text - length)
  return string.format('{"role":"%s","content":"%09d %s"}', role, sent, text:sub(start, start + length))
end

function request()
  sent = sent + 1
  local streams = sent % 4 == 0
  local messages = sent % 4 == 2 and turn("user", 280) .. "," .. turn("assistant", 280) .. "," .. turn("user", 280)
    or turn("user", 930)
  local body = string.format('{"model":"bench","stream":%s,"messages":[%s]}', tostring(streams), messages)
  return string.format(head, streams and "text/event-stream" or "application/json", #body, body)
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"count":%d,"rate":%f,"median":%d,"errors":%d}', summary.requests,
    summary.requests / summary.duration * 1e6, latency:percentile(50),
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
