# Azure AI Language, tested only against a mock of its documented request and reply. Source this file, and then:
#   osnip-bench audit http:name=azure,header=Ocp-Apim-Subscription-Key,output=results.documents.0.redactedText
export OSNIP_BENCH_HTTP_URL_AZURE="$LANGUAGE_ENDPOINT/language/:analyze-text?api-version=2023-04-01"
export OSNIP_BENCH_HTTP_TOKEN_AZURE="$LANGUAGE_KEY"
export OSNIP_BENCH_HTTP_BODY_AZURE='{"kind": "PiiEntityRecognition",
  "analysisInput": {"documents": [{"id": "1", "language": "en", "text": "$text"}]}}'
