# Presidio's analyzer finds the entities, and its anonymizer replaces them. Source this file, and then:
#   osnip-bench audit http:name=presidio
export OSNIP_BENCH_HTTP_FIRST_URL_PRESIDIO=http://127.0.0.1:5002/analyze
export OSNIP_BENCH_HTTP_FIRST_BODY_PRESIDIO='{"text": "$text", "language": "en"}'
export OSNIP_BENCH_HTTP_URL_PRESIDIO=http://127.0.0.1:5001/anonymize
export OSNIP_BENCH_HTTP_BODY_PRESIDIO='{"text": "$text", "analyzer_results": "$reply"}'
