"""Which of ten baseline measurements predict the progression of diabetes?"""

import numpyro_immersion as ni

X, y = ni.datasets.diabetes()
sparse = ni.immerse(ni.sample_conjugate(X, y), X)
print(ni.summary(sparse))
print("\nThe most probable models:")
for model in ni.model_probabilities(sparse, top=3).itertuples():
    print(f"{model.probability:.2f}  {' '.join(model.model)}")
