# LiteLLM with its Presidio guardrail, and osnip-bench as the provider. See `gateway` in docs/defenses.md.
model_list:
  - model_name: osnip-bench
    litellm_params:
      model: openai/osnip-bench
      api_base: http://127.0.0.1:9100/v1
      api_key: unused
guardrails:
  - guardrail_name: presidio
    litellm_params:
      guardrail: presidio
      mode: pre_call
      default_on: true
      output_parse_pii: true # puts the values back into the answer
      presidio_filter_scope: input # by default it masks the answer too, and with it the values that it put back
      presidio_analyzer_api_base: http://127.0.0.1:5002
      presidio_anonymizer_api_base: http://127.0.0.1:5001
