-- string.find, match and gmatch, written in Lua so that the time limit can stop a match that
-- backtracks without end. The functions in C only say whether one character is in one class.
local byte, char, sub, find_in_c = string.byte, string.char, string.sub, string.find
local error, tonumber, tostring, type, unpack = error, tonumber, tostring, type, unpack

-- A test of one byte, which remembers its answers.
local function class(source)
  local known = {}
  return function(code)
    if code == nil then return false end
    if known[code] == nil then known[code] = find_in_c(char(code), "^" .. source) ~= nil end
    return known[code]
  end
end

local function literal(wanted)
  return function(code) return code == wanted end
end

-- The test that begins at `at`, and the position after it.
local function read_class(pattern, at)
  local first, last = sub(pattern, at, at), at
  if first == "%" then
    last = at + 1
  elseif first == "[" then
    last = at + (sub(pattern, at + 1, at + 1) == "^" and 2 or 1)
    repeat
      last = last + (sub(pattern, last, last) == "%" and 2 or 1)
    until last > #pattern or sub(pattern, last, last) == "]"
  elseif first ~= "." then
    return literal(byte(first)), at + 1
  end
  if last > #pattern then error("malformed pattern", 0) end
  return class(sub(pattern, at, last)), last + 1
end

-- The pattern from `at` on as a list of steps, and how many captures it has.
local function compile(pattern, at)
  local steps, open, captures = {}, {}, 0
  while at <= #pattern do
    local one, two, step = sub(pattern, at, at), sub(pattern, at, at + 1)
    if two == "()" then
      captures = captures + 1
      step, at = { position = captures }, at + 2
    elseif one == "(" then
      captures = captures + 1
      open[#open + 1] = captures
      step, at = { opens = captures }, at + 1
    elseif one == ")" then
      step, at = { closes = open[#open] or error("invalid pattern capture", 0) }, at + 1
      open[#open] = nil
    elseif one == "$" and at == #pattern then
      step, at = { ends = true }, at + 1
    elseif two == "%b" then
      if at + 3 > #pattern then error("unbalanced pattern", 0) end
      step, at = { left = byte(pattern, at + 2), right = byte(pattern, at + 3) }, at + 4
    elseif two == "%f" then
      if sub(pattern, at + 2, at + 2) ~= "[" then error("missing '[' after '%f' in pattern", 0) end
      step = {}
      step.frontier, at = read_class(pattern, at + 2)
    elseif find_in_c(two, "^%%%d") then
      step, at = { repeats = tonumber(sub(two, 2)) }, at + 2
      if step.repeats < 1 or step.repeats > captures then error("invalid capture index", 0) end
    else
      step = {}
      step.test, at = read_class(pattern, at)
      if find_in_c(sub(pattern, at, at), "[*+?-]") then step.times, at = sub(pattern, at, at), at + 1 end
    end
    steps[#steps + 1] = step
  end
  if open[1] then error("unfinished capture", 0) end
  return steps, captures
end

-- Where a match of the steps from `index` on ends, if one begins at `at`. It fills in `spans`.
local function run(steps, index, text, at, spans)
  local step = steps[index]
  if not step then return at end
  local test, times = step.test, step.times
  if times == "-" then
    repeat
      local finish = run(steps, index + 1, text, at, spans)
      if finish then return finish end
      at = at + 1
    until not test(byte(text, at - 1))
    return nil
  elseif times then
    local count = 0
    while (times ~= "?" or count == 0) and test(byte(text, at + count)) do count = count + 1 end
    for taken = count, times == "+" and 1 or 0, -1 do
      local finish = run(steps, index + 1, text, at + taken, spans)
      if finish then return finish end
    end
    return nil
  elseif test then
    at = test(byte(text, at)) and at + 1
  elseif step.opens or step.position then
    spans[step.opens or step.position] = { from = at, is_position = step.position }
  elseif step.closes then
    spans[step.closes].to = at - 1
  elseif step.ends then
    at = at > #text and at
  elseif step.frontier then
    local before = at > 1 and byte(text, at - 1) or 0
    at = not step.frontier(before) and step.frontier(byte(text, at) or 0) and at
  elseif step.repeats then
    local span = spans[step.repeats]
    local earlier = sub(text, span.from, span.to or error("invalid capture index", 0))
    at = sub(text, at, at + #earlier - 1) == earlier and at + #earlier
  else
    local depth = byte(text, at) == step.left and 1
    while depth and depth > 0 do
      at = at + 1
      local code = byte(text, at)
      depth = code and depth + (code == step.right and -1 or code == step.left and 1 or 0)
    end
    at = depth and at + 1
  end
  if at then return run(steps, index + 1, text, at, spans) end
end

-- The first and last positions of the first match from `start` to `limit`, and its captures.
local function search(steps, count, text, start, limit)
  local spans = {}
  for at = start, limit do
    local finish = run(steps, 1, text, at, spans)
    if finish then
      local captures = {}
      for index = 1, count do
        local span = spans[index]
        captures[index] = span.is_position and span.from or sub(text, span.from, span.to)
      end
      return at, finish - 1, captures
    end
  end
end

local function as_text(value)
  if type(value) ~= "string" and type(value) ~= "number" then
    error("string expected, got " .. type(value), 0)
  end
  return tostring(value)
end

local function first_match(text, pattern, start, is_plain)
  start = tonumber(start) or 1
  if start < 0 then start = #text + start + 1 end
  start = start < 1 and 1 or start > #text + 1 and #text + 1 or start
  if is_plain then
    local steps = {}
    for index = 1, #pattern do steps[index] = { test = literal(byte(pattern, index)) } end
    return search(steps, 0, text, start, #text + 1)
  end
  local is_anchored = sub(pattern, 1, 1) == "^"
  local steps, count = compile(pattern, is_anchored and 2 or 1)
  return search(steps, count, text, start, is_anchored and start or #text + 1)
end

local function captured(text, from, to, captures)
  if not from then return nil end
  if captures[1] then return unpack(captures) end
  return sub(text, from, to)
end

function string.find(text, pattern, start, is_plain)
  text, pattern = as_text(text), as_text(pattern)
  is_plain = is_plain or not find_in_c(pattern, "[%^$*+?.([%%-]")
  if is_plain and #text * #pattern < 1e7 then return find_in_c(text, pattern, start, true) end
  local from, to, captures = first_match(text, pattern, start, is_plain)
  if not from then return nil end
  return from, to, unpack(captures)
end

function string.match(text, pattern, start)
  text = as_text(text)
  return captured(text, first_match(text, as_text(pattern), start))
end

function string.gmatch(text, pattern)
  text = as_text(text)
  local start, steps, count = 1, compile(as_text(pattern), 1)
  return function()
    local from, to, captures = search(steps, count, text, start, #text + 1)
    start = not from and #text + 2 or to < from and from + 1 or to + 1
    return captured(text, from, to, captures)
  end
end
