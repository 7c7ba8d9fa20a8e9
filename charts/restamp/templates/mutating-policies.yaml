{{- /*
What must hold while restamp is down, done by the API server itself. Policies run before webhooks, so restamp's has the
last word whenever it answers.

Neither matches a custom resource, such as a Rollout. An API server loads their schemas some seconds after it is ready,
and until then answers 503 to a write that a policy matches, even under Ignore.
*/}}
{{- if and (include "restamp.policies.apiVersion" .) (not (include "restamp.policies.obstacle" .)) }}
{{- $ignored := .Values.scope.ignoredKinds | default list }}
{{- $ignoredOwners := list }}
{{- range $resource, $kind := dict "deployments" "Deployment" "statefulsets" "StatefulSet" "daemonsets" "DaemonSet" "rollouts" "Rollout" }}
{{- if has $resource $ignored }}{{ $ignoredOwners = append $ignoredOwners $kind }}{{ end }}
{{- end }}

{{- with include "restamp.pinned" . | fromJsonArray }}
{{- include "restamp.policies.start" (list $ "pins") }}
    objectSelector:
      matchLabels:
        restamp.dev/pinned: "true"
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
        scope: Namespaced
  # A webhook may add a container. If restamp's has pointed the pod back at a source, it is called again after this.
  reinvocationPolicy: IfNeeded
  {{- with $ignoredOwners }}
  matchConditions:
    - name: kind-in-scope
      expression: >-
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false) &&
        (owner.kind != 'ReplicaSet' ? owner.kind :
        'rollouts-pod-template-hash' in object.metadata.labels ? 'Rollout' : 'Deployment') in {{ toJson . }})
  {{- end }}
  variables:
    # {"configmap/app": "restamp-app-3f9c..."}, less any item that restamp could not have written, since its webhook could
    # not take that back. A long name is cut short in a snapshot's.
    - name: pins
      expression: >-
        object.metadata.?annotations[?'restamp.dev/pins'].orValue('').split(',')
        .map(item,
          item.matches('^({{ regexReplaceAll `s\b` (join "|" .) "" }})/[a-z0-9.-]+=restamp-[a-z0-9.-]{1,212}-([0-9a-f]{32}|absent)$'),
          item.split('='))
        .transformMapEntry(i, pair,
          [pair[0].split('/')[1]].all(name, name.size() > 212
            ? pair[1].startsWith('restamp-' + name.substring(0, 200))
            : pair[1].substring(0, pair[1].lastIndexOf('-')) == 'restamp-' + name),
          {pair[0]: pair[1]})
    # Each site is "POINTER=SOURCE=OPTIONAL". join and split stand in for flatten(), which takes Kubernetes 1.35.
    - name: inContainers
      expression: >-
        ['containers', 'initContainers'].map(list, object.spec[?list].orValue([]).transformList(i, c,
          (c.?env.orValue([]).transformList(j, e, has(e.valueFrom),
            ['configMap', 'secret'].map(kind, (kind + 'KeyRef') in e.valueFrom,
              '/spec/%s/%d/env/%d/valueFrom/%sKeyRef/name=%s/%s=%s'.format([list, i, j, kind, kind.lowerAscii(),
                e.valueFrom[kind + 'KeyRef'].?name.orValue(''), e.valueFrom[kind + 'KeyRef'].?optional.orValue(false)])
            ).join(','))
          + c.?envFrom.orValue([]).transformList(j, e,
            ['configMap', 'secret'].map(kind, (kind + 'Ref') in e,
              '/spec/%s/%d/envFrom/%d/%sRef/name=%s/%s=%s'.format([list, i, j, kind, kind.lowerAscii(),
                e[kind + 'Ref'].?name.orValue(''), e[kind + 'Ref'].?optional.orValue(false)])
            ).join(','))
          ).join(',')).join(',')).join(',')
    - name: inVolumes
      expression: >-
        object.spec.?volumes.orValue([]).transformList(i, v,
          has(v.configMap) ? '/spec/volumes/%d/configMap/name=configmap/%s=%s'
            .format([i, v.configMap.?name.orValue(''), v.configMap.?optional.orValue(false)]) :
          has(v.secret) ? '/spec/volumes/%d/secret/secretName=secret/%s=%s'
            .format([i, v.secret.?secretName.orValue(''), v.secret.?optional.orValue(false)]) :
          v.?projected.?sources.orValue([]).transformList(j, s,
            ['configMap', 'secret'].map(kind, kind in s,
              '/spec/volumes/%d/projected/sources/%d/%s/name=%s/%s=%s'.format([i, j, kind, kind.lowerAscii(),
                s[kind].?name.orValue(''), s[kind].?optional.orValue(false)])
            ).join(',')).join(',')).join(',')
  mutations:
    # No object has a name that ends in -absent, so a pod that required one would never start.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (variables.inContainers + ',' + variables.inVolumes).split(',').map(site, site.split('='))
          .map(site,
            site.size() == 3 && site[1] in variables.pins && (site[2] == 'true' || !variables.pins[site[1]].endsWith('-absent')),
            JSONPatch{op: 'replace', path: site[0], value: variables.pins[site[1]]})
{{- end }}

{{- $apps := list }}
{{- range list "deployments" "statefulsets" "daemonsets" }}
{{- if not (has . $ignored) }}{{ $apps = append $apps . }}{{ end }}
{{- end }}
{{- if $apps }}
{{- include "restamp.policies.start" (list . "keep-marks") }}
    {{- with .Values.webhook.objectSelector }}
    objectSelector:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    resourceRules:
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: {{ include "restamp.list" $apps }}
        operations: [UPDATE]
        scope: Namespaced
  # The webhook must be able to take marks off, as for a workload that opts out.
  reinvocationPolicy: Never
  matchConditions:
    - name: drops-marks
      expression: >-
        (oldObject.metadata.?annotations[?'restamp.dev/applied'].hasValue() &&
          !object.metadata.?annotations[?'restamp.dev/applied'].hasValue()) ||
        ['restamp.dev/config-hash', 'restamp.dev/pins'].exists(key,
          oldObject.spec.template.metadata.?annotations[?key].hasValue() &&
          !object.spec.template.metadata.?annotations[?key].hasValue())
    # restamp-cli is `restamp cleanup`.
    - name: not-by-restamp
      expression: >-
        !({{ include "restamp.policy.byRestamp" . }}) &&
        request.?options.?fieldManager.orValue('') != 'restamp-cli'
    # An undo brings the marks of its own revision, and the webhook has to see which those are.
    - name: not-an-undo
      expression: >-
        !object.metadata.?managedFields.orValue([]).exists(entry, entry.?operation.orValue('') == 'Update' &&
          entry.?manager.orValue('') in ['kubectl', 'kubectl-rollout', 'kubectl-argo-rollouts'] &&
          !oldObject.metadata.?managedFields.orValue([]).exists(old, old.?manager == entry.?manager && old.?time == entry.?time))
    # The webhook warns of an operator that keeps taking a stamp off, so it has to see that too.
    - name: not-an-operators-reset
      expression: >-
        oldObject.spec.template.metadata.?annotations[?'restamp.dev/pins'].hasValue() ||
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
  variables:
    - name: sent
      expression: object.metadata.?annotations.orValue({})
    - name: sentOnTemplate
      expression: object.spec.template.metadata.?annotations.orValue({})
    # Marks go together. A write that has a record, a stamp or pins of its own gets none of the others beside them.
    - name: lost
      expression: >-
        oldObject.metadata.?annotations.orValue({}).transformMap(k, v,
          k in ['restamp.dev/applied', 'restamp.dev/requested', 'restamp.dev/pending', 'restamp.dev/rollouts', 'restamp.dev/replacing'] &&
          !(k in variables.sent) && !('restamp.dev/applied' in variables.sent), v)
    # It repeats what the record says, and so comes back only with that.
    - name: lostLabel
      expression: >-
        oldObject.metadata.?labels.orValue({}).transformMap(k, v,
          k == 'restamp.dev/state' && !(k in object.metadata.?labels.orValue({})), v)
    - name: storedOnTemplate
      expression: >-
        oldObject.spec.template.metadata.?annotations.orValue({})
        .transformMap(k, v, k in ['restamp.dev/config-hash', 'restamp.dev/pins'], v)
    - name: lostOnTemplate
      expression: >-
        variables.storedOnTemplate.transformMap(k, v,
          !(k in variables.sentOnTemplate) &&
          variables.storedOnTemplate.all(mark, stored, variables.sentOnTemplate[?mark].orValue(stored) == stored), v)
  # Marks that took the annotations past their 256 KiB would have the whole write refused.
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.lost.size() == 0 ||
          [variables.sent, dyn(variables.lost)]
            .map(it, it.transformList(k, v, size(k) + size(bytes(v))).sum()).sum() > 262144 ? [] :
          (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
          variables.lost.transformList(k, v, JSONPatch{op: 'add', path: '/metadata/annotations/' + jsonpatch.escapeKey(k), value: v}) +
          (variables.lostLabel.size() == 0 || has(object.metadata.labels) ? [] : [JSONPatch{op: 'add', path: '/metadata/labels', value: {}}]) +
          variables.lostLabel.transformList(k, v, JSONPatch{op: 'add', path: '/metadata/labels/' + jsonpatch.escapeKey(k), value: v})
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.lostOnTemplate.size() == 0 ||
          [variables.sentOnTemplate, dyn(variables.lostOnTemplate)]
            .map(it, it.transformList(k, v, size(k) + size(bytes(v))).sum()).sum() > 262144 ? [] :
          (has(object.spec.template.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/spec/template/metadata/annotations', value: {}}]) +
          variables.lostOnTemplate.transformList(k, v,
            JSONPatch{op: 'add', path: '/spec/template/metadata/annotations/' + jsonpatch.escapeKey(k), value: v}) +
          oldObject.spec.template.metadata.?labels.orValue({}).transformList(k, v, k == 'restamp.dev/pinned',
            JSONPatch{op: 'add', path: '/spec/template/metadata/labels/' + jsonpatch.escapeKey(k), value: v})
{{- end }}
{{- end }}
