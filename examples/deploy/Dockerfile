# Put this beside your rota.toml and a requirements.txt that names Rota, and list .rota in .dockerignore.
#   docker build -t jobs .
#   docker run -d --name jobs --restart unless-stopped --stop-timeout 90 -v rota-home:/var/lib/rota jobs
FROM python:3.11

RUN useradd --system --uid 999 rota && install -d -o rota -m 700 /var/lib/rota

WORKDIR /app
COPY requirements.txt .
RUN pip install --no-cache-dir -r requirements.txt
COPY . .

# The home holds the store, so it stays outside the code's folder and outlives the container.
# It is a folder inside the volume, because the node must own it and a Kubernetes volume belongs to root.
# There, set the pod's securityContext.fsGroup, so that the node may make that folder.
ENV ROTA_HOME=/var/lib/rota/home
VOLUME /var/lib/rota
# By number, which Kubernetes needs for runAsNonRoot.
USER 999

HEALTHCHECK --start-period=60s CMD ["rota", "status"]
# No shell and no init around it: as PID 1 Rota takes the signals and reaps orphans itself.
# The grace is below the stop timeout, so a job that outlasts it runs again uncharged.
CMD ["rota", "serve", "--grace", "60s"]
