-- Runs before each script, and leaves it only what cannot escape or outlast the time limit.
-- That limit is checked between Lua instructions, so each function in C must be bounded here.
local kube, check_time = ...
local error, select, type = error, select, type

local function forbid(library, names)
  for name in names:gmatch("%S+") do
    library[name] = function() error(name .. " is not available to scripts", 2) end
  end
end

forbid(_G, "load loadstring loadfile dofile module getfenv setfenv getmetatable setmetatable")
forbid(_G, "rawget rawset rawequal newproxy collectgarbage gcinfo")
forbid(string, "gsub rep dump gfind")
os = { time = os.time, date = os.date }
coroutine = nil
print = function() end

function require(name)
  if name ~= "kube" then error("only the module kube is available", 2) end
  return kube
end
_G.kube = kube

local function unless_late(...)
  check_time()
  return ...
end

for _, name in ipairs({ "pcall", "xpcall" }) do
  local protect = _G[name]
  _G[name] = function(body, ...)
    if name == "pcall" then return unless_late(protect(body, ...)) end
    -- A handler that runs inside the failed call would be out of the time limit's sight.
    local handler = ...
    local function finish(ok, ...)
      if ok then return true, ... end
      return false, handler((...))
    end
    return finish(pcall(body))
  end
end

local insert, sort = table.insert, table.sort

function table.insert(list, ...)
  local position = select("#", ...) > 1 and tonumber((...))
  if position and (position < 1 or position > #list + 1) then error("position out of bounds", 2) end
  return insert(list, ...)
end

function table.sort(list, before)
  return sort(list, function(a, b)
    if before then return before(a, b) end
    return a < b
  end)
end

-- The most steps that matching can take: each repetition may end anywhere in the text.
local find, byte = string.find, string.byte
local function steps(text, pattern, is_plain)
  local total, repetitions, index = #pattern, 0, 1
  local function repeats()
    repetitions = repetitions + 1
    total = total * (#text + repetitions) / repetitions
  end
  if is_plain or byte(pattern) ~= 94 then repeats() end
  while not is_plain and index <= #pattern do
    local char = pattern:sub(index, index)
    if char == "%" then
      if find(pattern, "^[b1-9]", index + 1) then repeats() end
      index = index + 1
    elseif char == "?" then
      total = total * 2
    elseif char == "*" or char == "+" or (char == "-" and not find(pattern, "^%w%-%w", index - 1)) then
      repeats()
    elseif char == "-" and not find(pattern:sub(1, index), "%[[^%]]*$") then
      repeats()
    end
    index = index + 1
  end
  return total
end

for _, name in ipairs({ "find", "match", "gmatch" }) do
  local search = string[name]
  string[name] = function(text, pattern, start, is_plain)
    if type(text) == "number" then text = tostring(text) end
    if type(text) == "string" and type(pattern) == "string" then
      local plain = name == "find" and is_plain
      if (not plain and #pattern > 256) or steps(text, pattern, plain) > 2e9 then
        error("this pattern could take too long on a text of " .. #text .. " bytes", 2)
      end
    end
    return unless_late(search(text, pattern, start, is_plain))
  end
end
