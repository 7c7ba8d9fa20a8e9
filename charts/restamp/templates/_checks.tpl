{{/* Whatever `restamp run` would exit on fails the render, so that a mistake shows before it is installed. */}}

{{/* (list $ ARGUMENTS), with the arguments that come from the chart's own values. */}}
{{- define "restamp.check" }}
{{- $ := first . }}
{{- $syntax := $.Files.Get "files/flags.yaml" | fromYaml }}
{{- $_ := set $syntax "zones" ($.Files.Get "files/time-zones.txt" | lower | splitList "\n") }}
{{- $settings := list }}

{{- range index . 1 }}
  {{- $parts := trimPrefix "--" . | splitn "=" 2 }}
  {{- $settings = append $settings (dict "flag" $parts._0 "value" $parts._1 "origin" (get $syntax.flags $parts._0).from) }}
{{- end }}

{{- $awaitsValue := false }}
{{- range $.Values.extraArgs }}
  {{- $parts := trimPrefix "--" . | splitn "=" 2 }}
  {{- if and $awaitsValue (not (hasPrefix "-" .)) }}
    {{- $_ := set (last $settings) "value" . }}
    {{- $awaitsValue = false }}
  {{- else if and (hasPrefix "--" .) (hasKey $syntax.flags $parts._0) }}
    {{- $setting := dict "flag" $parts._0 "origin" (printf "--%s in extraArgs" $parts._0) }}
    {{- if contains "=" . }}{{ $_ := set $setting "value" $parts._1 }}{{ end }}
    {{- $settings = append $settings $setting }}
    {{- $awaitsValue = not (or (contains "=" .) (get $syntax.flags $parts._0).equals) }}
  {{- else if not (hasPrefix "$(" .) }}
    {{- fail (printf "extraArgs has %q, which is not a flag of `restamp run`; write each as --flag=value" $parts._0) }}
  {{- end }}
{{- end }}

{{- $passed := dict }}
{{- range $settings }}
  {{- $flag := get $syntax.flags .flag }}
  {{- if and (hasKey $passed .flag) (not (or $flag.list $flag.repeats)) }}
    {{- $advice := empty $flag.from | ternary "" (printf " and set %s" $flag.from) }}
    {{- fail (printf "--%s would be passed twice; take it out of extraArgs%s" .flag $advice) }}
  {{- end }}
  {{- $_ := set $passed .flag true }}
{{- end }}

{{- /* A variable counts where its flag is absent. */}}
{{- range $.Values.extraEnv }}
  {{- $flag := toString .name | trimPrefix "RESTAMP_" | lower | replace "_" "-" }}
  {{- if and (hasPrefix "RESTAMP_" (toString .name)) (hasKey $syntax.flags $flag) (not (hasKey $passed $flag)) (not .valueFrom) }}
    {{- $value := kindIs "invalid" .value | ternary "" (toString .value) }}
    {{- $settings = append $settings (dict "flag" $flag "value" $value "origin" (printf "%s in extraEnv" .name)) }}
  {{- end }}
{{- end }}

{{- /* So does Reloader's URL for alerts, where restamp has none of its own. */}}
{{- $variables := dict }}
{{- range $.Values.extraEnv }}{{ $_ := set $variables (toString .name) (.value | default "" | toString | trim) }}{{ end }}
{{- $hasURL := or $.Values.notifications.secretName (hasKey $passed "notify-url") (hasKey $variables "RESTAMP_NOTIFY_URL") }}
{{- if and (eq (get $variables "ALERT_ON_RELOAD") "true") (not $hasURL) }}
  {{- $url := get $variables "ALERT_WEBHOOK_URL" }}
  {{- $settings = append $settings (dict "flag" "webhook-url" "value" $url "origin" "ALERT_WEBHOOK_URL in extraEnv") }}
{{- end }}

{{- range $settings }}{{ include "restamp.checkSetting" (list $syntax .) }}{{ end }}

{{- if include "restamp.mode" $ }}
  {{- if eq (int $.Values.webhook.port) (int $.Values.metrics.port) }}
    {{- fail (printf "webhook.port and metrics.port are both %d; change one" (int $.Values.webhook.port)) }}
  {{- end }}
  {{- if and $.Values.hostNetwork (eq (int $.Values.webhook.port) 10250) }}
    {{- fail "with hostNetwork, port 10250 is the kubelet's; set webhook.port to a free one, such as 10260" }}
  {{- end }}
{{- end }}
{{- end }}

{{/* (list SYNTAX SETTING) */}}
{{- define "restamp.checkSetting" }}
{{- $syntax := first . }}
{{- $setting := last . }}
{{- $flag := get $syntax.flags $setting.flag }}
{{- $takes := $flag.takes | default "" }}
{{- if not (hasKey $setting "value") }}
  {{- if ne $takes "boolean" }}{{ fail (printf "%s needs a value" $setting.origin) }}{{ end }}
{{- /* The kubelet fills in $(VARIABLE), so nobody knows that value yet. */}}
{{- else if and $takes (not (contains "$(" $setting.value)) }}
  {{- $form := get $syntax.forms $takes | default dict }}
  {{- range $value := empty $flag.list | ternary (list $setting.value) (splitList "," $setting.value) }}
    {{- $fault := "" }}
    {{- if eq $takes "duration" }}
      {{- $fault = include "restamp.durationFault" (list $value ($flag.leastSeconds | default 0)) }}
    {{- else if eq $takes "window" }}
      {{- $fault = include "restamp.windowFault" (list $value $syntax.zones) }}
    {{- else if not (mustRegexMatch (printf "^(?:%s)$" (nospace $form.pattern)) $value) }}
      {{- $fault = printf "use %s" $form.use }}
    {{- else if and $form.reserved (hasPrefix $form.reserved (trim $value)) }}
      {{- $fault = printf "use %s" $form.use }}
    {{- end }}
    {{- if $fault }}
      {{- fail (printf "%s has %s; %s" $setting.origin (empty $form.credential | ternary (quote $value) "a bad value") $fault) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* What is wrong with a duration, if anything: (list TEXT LEAST-SECONDS). It follows src/model/policy/value.rs. */}}
{{- define "restamp.durationFault" }}
{{- $units := dict
  "w|wks?|weeks?" 604800.0 "d|days?" 86400.0 "h|hrs?|hours?" 3600.0 "m|mins?|minutes?" 60.0 "s|secs?|seconds?" 1.0
  "ms|msecs?|millis?|milliseconds?" 1e-3 "[uµ](s|secs?)|micros?|microseconds?" 1e-6 "ns|nsecs?|nanos?|nanoseconds?" 1e-9 }}
{{- $text := first . | trim | trimAll `"'` | lower | trimPrefix "+" }}
{{- /* 0, a decimal comma, ISO 8601 and HH:MM:SS, respelled in the usual way. */}}
{{- $text = regexReplaceAll "([0-9]),([0-9])" $text "${1}.${2}" }}
{{- $text = regexReplaceAll "^0$" $text "0s" }}
{{- $text = regexReplaceAll "^p([0-9wd]*)(t([0-9.hms]+))?$" $text "${1}${3}" }}
{{- $text = regexReplaceAll "([0-9]+):([0-9]+):([0-9.]+)$" $text "${1}h${2}m${3}s" }}

{{- $isValid := regexMatch `^([0-9]+\s*[a-zµ]+(,\s)?\s*)*[0-9]+(\.[0-9]{1,9})?\s*[a-zµ]+$` $text }}
{{- $seconds := 0.0 }}
{{- $previous := 1e9 }}
{{- range $part := regexFindAll `[0-9.]+\s*[a-zµ]+` $text -1 }}
  {{- $unit := 0.0 }}
  {{- range $names, $length := $units }}
    {{- if regexMatch (printf `[0-9\s](%s)$` $names) $part }}{{ $unit = $length }}{{ end }}
  {{- end }}
  {{- $mayHaveFraction := and (le $unit 3600.0) (gt $unit 1e-9) }}
  {{- $isValid = and $isValid (gt $unit 0.0) (lt $unit $previous) (or $mayHaveFraction (not (contains "." $part))) }}
  {{- $seconds = addf $seconds (mulf (regexFind "^[0-9.]+" $part | float64) $unit) }}
  {{- $previous = $unit }}
{{- end }}

{{- if not $isValid -}}
  use a duration with units from weeks down, such as 30s, 5m or 1h30m
{{- else if gt $seconds (mulf 366 86400) -}}
  use a year at most
{{- else if lt $seconds (last . | float64) -}}
  use {{ last . }}s at least
{{- end }}
{{- end }}

{{/* What is wrong with a window, if anything: (list TEXT ZONES). It follows src/model/policy/window.rs. */}}
{{- define "restamp.windowFault" }}
{{- $zones := last . }}
{{- $form := "write it as Mon-Fri 02:00-04:00 Europe/Berlin, and put ';' between several" }}
{{- $names := list }}
{{- range $day := list "monday" "tuesday" "wednesday" "thursday" "friday" "saturday" "sunday" }}
  {{- range untilStep 2 (len $day | add1 | int) 1 }}{{ $names = append $names (trunc . $day) }}{{ end }}
{{- end }}
{{- $days := printf `^(daily|\*|(%[1]s)(-(%[1]s))?)(,(daily|\*|(%[1]s)(-(%[1]s))?))*$` (join "|" $names) }}
{{- $hours := printf `^%[1]s-(%[1]s|0*24:00)$` "0*(1?[0-9]|2[0-3]):[0-5][0-9]" }}

{{- $ranges := list }}
{{- range regexSplit "[;\n]" (first . | lower) -1 }}
  {{- $range := regexReplaceAll `[\s\pZ]+` . " " | trim | replace "–" "-" | replace "—" "-" }}
  {{- with regexReplaceAll " ?([-,]) ?" $range "${1}" }}
    {{- with regexReplaceAll ",+$" . "" }}{{ $ranges = append $ranges . }}{{ end }}
  {{- end }}
{{- end }}

{{- $faults := list }}
{{- if gt (first . | len) 1024 }}{{ $faults = append $faults "a window may have 1024 bytes at most" }}{{ end }}
{{- if not $ranges }}{{ $faults = append $faults $form }}{{ end }}
{{- range $ranges }}
  {{- $fields := splitList " " . }}
  {{- $hasDays := regexMatch $days (first $fields) }}
  {{- if $hasDays }}{{ $fields = rest $fields }}{{ end }}
  {{- if regexMatch "^[0-9]" (first $fields | default "") }}
    {{- $times := first $fields | replace ":" "" | splitList "-" }}
    {{- if or (not (regexMatch $hours (first $fields))) (eq (first $times | atoi) (last $times | atoi)) }}
      {{- $faults = append $faults "write the hours as HH:MM-HH:MM, with two different times" }}
    {{- end }}
    {{- $fields = rest $fields }}
  {{- else if not $hasDays }}
    {{- $faults = append $faults $form }}
  {{- end }}
  {{- if and $fields (not (has (first $fields) $zones)) }}
    {{- $faults = append $faults "the time zone is not known; use a name such as Europe/Berlin or UTC" }}
  {{- else if gt (len $fields) 1 }}
    {{- $faults = append $faults $form }}
  {{- end }}
{{- end }}
{{- first $faults | default "" }}
{{- end }}
